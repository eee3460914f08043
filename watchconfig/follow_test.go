package watchconfig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// checkPeriod is how often a file that keeps changing is read.
const checkPeriod = 40 * time.Millisecond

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

func specNamed(names ...string) string {
	text := header
	for _, name := range names {
		text += "- {name: " + name + ", apiVersion: v1, kind: Pod}\n"
	}
	return text
}

// follow returns a function that checks the next call of apply: its watches' names, or part of its error.
func follow(t *testing.T, file string) func(want string) {
	calls, done := make(chan string, 100), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		done <- Follow(ctx, file, func(spec *Spec, err error) {
			if err != nil {
				calls <- err.Error()
				return
			}
			var names []string
			for _, w := range spec.Watches {
				names = append(names, w.Name)
			}
			calls <- fmt.Sprint(names)
		})
	}()
	t.Cleanup(func() { cancel(); must(t, <-done) })
	return func(want string) {
		t.Helper()
		select {
		case got := <-calls:
			if !strings.Contains(got, want) {
				t.Fatalf("applied %s, want %s", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("never applied %s", want)
		}
	}
}

func TestFollowConfigMapVolume(t *testing.T) {
	t.Parallel()
	dir, version := t.TempDir(), 0
	swap := func(text string) {
		version++
		data := fmt.Sprint("..", version)
		write(t, filepath.Join(dir, data, "spec.yaml"), text)
		must(t, os.Symlink(data, filepath.Join(dir, "..data_tmp")))
		must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		must(t, os.RemoveAll(filepath.Join(dir, fmt.Sprint("..", version-1))))
	}
	swap(specNamed("a"))
	must(t, os.Symlink("..data/spec.yaml", filepath.Join(dir, "spec.yaml")))
	next := follow(t, filepath.Join(dir, "spec.yaml"))
	next("[a]")
	swap(specNamed("b"))
	next("[b]")
	swap(specNamed("b", "b"))
	next("spec.yaml:5: watches[1].name")
	swap(specNamed("b"))
	next("[b]")
	swap(specNamed("b"))
	time.Sleep(5 * checkPeriod) // Time to apply the same content again, which it must not.
	swap(specNamed("c"))
	next("[c]")
}

func TestFollowEditors(t *testing.T) {
	t.Parallel()
	whole, half := specNamed("b", "c"), specNamed("b")
	slowly := func(t *testing.T, file string) {
		f, err := os.Create(file)
		must(t, err)
		for _, part := range []string{half, whole[len(half):]} {
			time.Sleep(4 * checkPeriod)
			_, err = f.WriteString(part)
			must(t, err)
		}
		must(t, f.Close())
	}
	for name, save := range map[string]func(t *testing.T, file string){
		"rename over": func(t *testing.T, file string) {
			slowly(t, file+".tmp")
			must(t, os.Rename(file+".tmp", file))
		},
		"truncate and write": slowly,
		"move away and write": func(t *testing.T, file string) {
			must(t, os.Rename(file, file+"~"))
			slowly(t, file)
		},
		"replace the directory": func(t *testing.T, file string) {
			must(t, os.RemoveAll(filepath.Dir(file)))
			write(t, file, whole)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := filepath.Join(t.TempDir(), "conf", "spec.yaml")
			write(t, file, specNamed("a"))
			next := follow(t, file)
			next("[a]")
			save(t, file)
			next("[b c]")
			write(t, file, specNamed("d"))
			next("[d]")
		})
	}
}

func TestFollowFileThatComesAndGoes(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "later", "spec.yaml")
	next := follow(t, file)
	next("no such file")
	write(t, file, specNamed("a"))
	next("[a]")
	must(t, os.Remove(file))
	next("no such file")
}
