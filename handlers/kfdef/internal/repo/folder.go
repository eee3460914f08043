package repo

import (
	"fmt"
	"os"
	"path"
)

const maxFileBytes = 64 << 20

// folder is a file:// repo. [os.Root] follows a link only if it stays inside the folder.
type folder struct{ root *os.Root }

func openFolder(prefix, rest string) (Repo, error) {
	allowed, err := os.OpenRoot(prefix)
	if err != nil {
		return nil, err
	}
	defer func() { _ = allowed.Close() }()
	root, err := allowed.OpenRoot(path.Clean("./" + rest))
	if err != nil {
		return nil, err
	}
	return folder{root}, nil
}

func (f folder) ReadFile(name string) ([]byte, error) {
	info, err := f.root.Stat(name)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, errIsFolder(name)
	}
	// Opening a pipe would block forever.
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", name, maxFileBytes>>20)
	}
	return f.root.ReadFile(name)
}

func (f folder) IsDir(name string) (bool, error) {
	info, err := f.root.Stat(name)
	return err == nil && info.IsDir(), err
}

func (f folder) Locate(path string) string { return path }

func (f folder) Stamp(name string) string {
	info, err := f.root.Stat(name)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

func (f folder) Close() error { return f.root.Close() }
