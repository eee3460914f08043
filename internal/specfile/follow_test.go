package specfile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, file, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(file), 0o750))
	must(t, os.WriteFile(file, []byte(text), 0o600))
}

// follow returns a function that checks the next report, in which each file is "name=data" or "name=error".
func follow(t *testing.T, paths ...string) func(want string) {
	reports, done := make(chan string, 100), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(done)
		NewFollower(paths...).Run(ctx, func(files []File) {
			var parts []string
			for _, f := range files {
				if f.Err != nil {
					f.Data = []byte("error")
				}
				parts = append(parts, filepath.Base(f.Name)+"="+string(f.Data))
			}
			reports <- strings.Join(parts, " ")
		})
	}()
	t.Cleanup(func() { cancel(); <-done })
	return func(want string) {
		t.Helper()
		select {
		case got := <-reports:
			if got != want {
				t.Fatalf("reported %q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("never reported %q", want)
		}
	}
}

func TestFilesComeAndGoInADirectory(t *testing.T) {
	t.Parallel()
	dir, other := t.TempDir(), filepath.Join(t.TempDir(), "first.txt")
	for _, name := range []string{"b.yaml", "c.JSON", "README.md", "b.yaml~", ".b.yaml", "sub.yaml/nested.yaml"} {
		write(t, filepath.Join(dir, name), "1")
	}
	write(t, other, "1")
	next := follow(t, other, dir, dir+"/./b.yaml")
	next("first.txt=1 b.yaml=1 c.JSON=1")
	write(t, filepath.Join(dir, "a.yml"), "2")
	next("first.txt=1 a.yml=2 b.yaml=1 c.JSON=1")
	must(t, os.Remove(filepath.Join(dir, "c.JSON")))
	next("first.txt=1 a.yml=2 b.yaml=1")
	// This one was also named by itself.
	must(t, os.Remove(filepath.Join(dir, "b.yaml")))
	next("first.txt=1 a.yml=2 b.yaml=error")
}

func TestAFileThatIsMovedAwayAndWrittenAgainNeverLeaves(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "a.yaml")
	write(t, file, "1")
	next := follow(t, filepath.Dir(file))
	next("a.yaml=1")
	must(t, os.Rename(file, file+"~"))
	time.Sleep(3 * checkPeriod) // Time to see it gone.
	write(t, file, "2")
	next("a.yaml=2")
}

func TestADirectoryThatIsMissingKeepsItsFiles(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "teams")
	next := follow(t, dir)
	next("teams=error")
	write(t, filepath.Join(dir+".new", "a.yaml"), "1")
	must(t, os.Rename(dir+".new", dir))
	next("teams=error a.yaml=1")
	next("a.yaml=1")
	must(t, os.Rename(dir, dir+".old"))
	next("a.yaml=error")
	must(t, os.Rename(dir+".old", dir))
	next("a.yaml=1")
}

// The steps are those of the kubelet's AtomicWriter.
func TestADirectoryThatTheKubeletMounts(t *testing.T) {
	t.Parallel()
	dir, version := t.TempDir(), 0
	var visible map[string]string
	swap := func(files map[string]string) {
		version++
		data := fmt.Sprint("..", version)
		for name, text := range files {
			write(t, filepath.Join(dir, data, name), text)
		}
		must(t, os.Symlink(data, filepath.Join(dir, "..data_tmp")))
		must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		for name := range files {
			if visible[name] == "" {
				must(t, os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
			}
		}
		for name := range visible {
			if files[name] == "" {
				must(t, os.Remove(filepath.Join(dir, name)))
			}
		}
		must(t, os.RemoveAll(filepath.Join(dir, fmt.Sprint("..", version-1))))
		visible = files
	}
	swap(map[string]string{"a.yaml": "1"})
	next := follow(t, dir)
	next("a.yaml=1")
	swap(map[string]string{"a.yaml": "1", "b.yaml": "1"})
	next("a.yaml=1 b.yaml=1")
	swap(map[string]string{"a.yaml": "1", "b.yaml": "2"})
	next("a.yaml=1 b.yaml=2")
	swap(map[string]string{"b.yaml": "2"})
	next("b.yaml=2")
}
