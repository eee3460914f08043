// Package specfile finds the spec files that a path names, reads them, and follows their changes. It does not parse them.
package specfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MaxBytes is the largest size of a spec.
const MaxBytes = 1 << 20

// Extensions lists the endings of a spec's name, for messages.
const Extensions = ".yaml, .yml or .json"

// TestSuffix comes before the extension in the name of a file of tests.
const TestSuffix = "_test"

// File is the result of reading a file once.
type File struct {
	// Name is the path as it was given, or a directory's path joined with the name of its entry.
	Name string
	Data []byte
	Err  error
}

// SameContent reports whether both have the same data, or failed in the same way.
func (f File) SameContent(other File) bool {
	return bytes.Equal(f.Data, other.Data) && fmt.Sprint(f.Err) == fmt.Sprint(other.Err)
}

// Read stops as soon as the file is known to be larger than MaxBytes.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// IsSpecName reports whether an entry of a directory, or a key of a ConfigMap, counts as a spec. Hidden names do not,
// which leaves out the kubelet's ..data and editors' lock files, and neither do tests.
func IsSpecName(name string) bool { return isDocument(name) && !IsTestName(name) }

// IsTestName reports whether a file holds the tests of a spec.
func IsTestName(name string) bool {
	return isDocument(name) && strings.HasSuffix(strings.TrimSuffix(name, filepath.Ext(name)), TestSuffix)
}

func isDocument(name string) bool {
	return !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// List returns the specs directly in a directory, sorted by name. For any other path it returns that path.
func List(path string) ([]string, error) {
	if !IsDir(path) {
		return []string{path}, nil
	}
	return listDir(path)
}

// IsDir reports whether a path leads to a directory.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func listDir(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if !IsSpecName(entry.Name()) {
			continue
		}
		// A link that leads nowhere is listed, so that reading it reports the fault.
		file := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(file); err != nil || info.Mode().IsRegular() {
			files = append(files, file)
		}
	}
	return files, nil
}

// Unique drops each path that is another spelling of an earlier one.
func Unique(paths []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		path = absolute(path)
		repeated := seen[path]
		seen[path] = true
		return repeated
	})
}

// absolute returns the path unchanged if the working directory is unknown.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
