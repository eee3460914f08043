//go:build node

package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// Tree is a root file system being put together in a folder of the host. Its methods take absolute paths in that
// file system and make missing parents. They report no errors: whoever made the Tree collects them.
type Tree struct {
	// Dir is the folder.
	Dir string

	ctx context.Context
	err error
}

// fillTree makes a new folder in parent, and calls fill for it.
func fillTree(ctx context.Context, parent string, fill func(*Tree)) (string, error) {
	dir, err := os.MkdirTemp(parent, "tree-")
	if err != nil {
		return "", err
	}
	t := &Tree{Dir: dir, ctx: ctx}
	t.Mkdir(0o755, "/")
	fill(t)
	return dir, t.err
}

// Check makes the Tree fail if err is not nil.
func (t *Tree) Check(err error) { t.err = errors.Join(t.err, err) }

// Path returns the host's path for a file in the Tree, and makes its parent.
func (t *Tree) Path(name string) string {
	path := filepath.Join(t.Dir, name)
	t.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

// Mkdir makes directories.
func (t *Tree) Mkdir(mode fs.FileMode, names ...string) {
	for _, name := range names {
		t.Check(errors.Join(os.MkdirAll(t.Path(name), mode), os.Chmod(t.Path(name), mode)))
	}
}

// Write makes a file that all may read and run.
func (t *Tree) Write(name, text string) { t.Check(os.WriteFile(t.Path(name), []byte(text), 0o755)) }

// Copy copies a file or a directory of the host, and follows symbolic links. It keeps a file that is there already.
func (t *Tree) Copy(name, from string) {
	if entries, err := os.ReadDir(from); err == nil {
		for _, entry := range entries {
			t.Copy(filepath.Join(name, entry.Name()), filepath.Join(from, entry.Name()))
		}
		return
	}
	in, err := os.Open(from)
	if err != nil {
		t.Check(err)
		return
	}
	defer in.Close()
	out, err := os.OpenFile(t.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err == nil {
		_, err = io.Copy(out, in)
		err = errors.Join(err, out.Close())
	}
	if !errors.Is(err, fs.ErrExist) {
		t.Check(err)
	}
}

var (
	libraryPath    = regexp.MustCompile(`(/\S+) \(0x`)
	missingLibrary = regexp.MustCompile(`(\S+) => not found`)
)

// Program copies a program or a plugin of the host, with the shared libraries that it needs.
func (t *Tree) Program(name, from string) {
	t.Copy(name, from)
	// ldd fails for a static program, which needs nothing.
	out, _ := exec.CommandContext(t.ctx, "ldd", from).Output()
	if match := missingLibrary.FindSubmatch(out); match != nil {
		t.Check(fmt.Errorf("%s needs %s: run .ci/install", from, match[1]))
	}
	for _, match := range libraryPath.FindAllSubmatch(out, -1) {
		t.Copy(string(match[1]), string(match[1]))
	}
}

// Programs copies programs of the host, as Program does, to the paths that they have there.
func (t *Tree) Programs(paths ...string) {
	for _, path := range paths {
		t.Program(path, path)
	}
}

// Busybox adds /bin/sh and the rest of busybox's commands.
func (t *Tree) Busybox() {
	t.Copy("/bin/busybox", packagesDir("bin", "busybox"))
	commands, err := output(exec.CommandContext(t.ctx, packagesDir("bin", "busybox"), "--list"))
	t.Check(err)
	for command := range strings.FieldsSeq(commands) {
		if command != "busybox" {
			t.Check(os.Symlink("busybox", t.Path("/bin/"+command)))
		}
	}
}
