//go:build linux

package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// spillRig is a packer that keeps no body in memory if it can help it.
type spillRig struct {
	*Spill
	packer *Packer
	logged strings.Builder
	random *rand.ChaCha8
}

func newSpillRig(t *testing.T, dir string, limit int64) *spillRig {
	r := &spillRig{packer: NewPacker(widgetKind, nil), random: rand.NewChaCha8([32]byte{})}
	var err error
	if r.Spill, err = OpenSpill(dir, limit, slog.New(slog.NewTextHandler(&r.logged, nil))); err != nil {
		t.Fatal(err)
	}
	r.packer.SpillTo(r.Spill, 1)
	return r
}

func (r *spillRig) pack(name string, size int) (*Entry, []byte) {
	text := make([]byte, size)
	_, _ = r.random.Read(text)
	return r.packer.pack(rawjson.Header{Name: name, Controller: &rawjson.Reference{UID: "owner"}}, text), text
}

func (r *spillRig) wantProblem(t *testing.T, reason string) {
	t.Helper()
	if _, problems := r.Usage(); !problems[reason] || strings.Count(r.logged.String(), spillProblems[reason]) != 1 {
		t.Errorf("want %q reported and logged once, got %v and:\n%s", reason, problems, &r.logged)
	}
}

func wantText(t *testing.T, e *Entry, want []byte) {
	t.Helper()
	if got, err := e.Unpack(nil); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s is not what was packed: %v", e.Name(), err)
	}
}

func TestTheSpillFileFollowsTheLiveData(t *testing.T) {
	r, s, texts, sizes := newSpillRig(t, t.TempDir(), 0), New(), map[string][]byte{}, rand.New(rand.NewPCG(1, 2))
	awaitUsage := func(most int64) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			runtime.GC()
			if used, _ := r.Usage(); used <= most {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the file takes %d bytes, want at most %d", used, most)
			}
		}
	}
	for range 10 {
		for n := range 100 {
			e, text := r.pack(fmt.Sprint(n), 1000+sizes.IntN(20_000))
			s.Put(e)
			texts[e.Name()] = text
		}
		awaitUsage(s.SpilledBytes() * 3 / 2)
		for name, text := range texts {
			wantText(t, s.Get("", name), text)
		}
	}
	if s.Bytes() > s.SpilledBytes()/10 {
		t.Errorf("%d bytes are in memory, beside %d in the file", s.Bytes(), s.SpilledBytes())
	}
	content, err := os.ReadFile(r.file.Name())
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range texts {
		if bytes.Contains(content, text[500:516]) {
			t.Fatalf("the file holds %s in the clear", name)
		}
		s.Delete("", name)
	}
	awaitUsage(0)
	if content, err = os.ReadFile(r.file.Name()); err != nil || len(bytes.Trim(content, "\x00")) > 0 || s.SpilledBytes() != 0 {
		t.Errorf("the file or the store is not empty: %v", err)
	}
}

func TestBodiesStayInMemoryIfTheFileCannotTakeThem(t *testing.T) {
	for reason, limit := range map[string]int64{spillAtLimit: 50_000, spillWriteFailed: 0} {
		r, s := newSpillRig(t, t.TempDir(), limit), New()
		if reason == spillWriteFailed {
			r.file.Close()
		}
		for n := range 20 {
			e, text := r.pack(fmt.Sprint(n), 10_000)
			s.Put(e)
			wantText(t, e, text)
		}
		if s.SpilledBytes() > limit || s.SpilledBytes() < limit/2 {
			t.Errorf("%s: %d bytes are in the file", reason, s.SpilledBytes())
		}
		r.wantProblem(t, reason)
	}
}

func TestABodyAuthenticatesOnlyInItsOwnPlace(t *testing.T) {
	r := newSpillRig(t, t.TempDir(), 0)
	a, _ := r.pack("a", 1000)
	b, _ := r.pack("b", 1000)
	a.spilled().slot = b.spilled().slot
	if _, err := a.Metadata(); !errors.Is(err, ErrBodyLost) || !errors.Is(a.Decode(new(any)), ErrBodyLost) || !b.Unreliable() {
		t.Errorf("got %v, want a lost body", err)
	}
	r.wantProblem(t, spillReadFailed)
	if next, _ := r.pack("c", 1000); next.spilled() != nil {
		t.Error("the broken file took another body")
	}
}

func TestOnlyTheFilesOfEndedProcessesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	running, ended := newSpillRig(t, dir, 0), newSpillRig(t, dir, 0)
	ended.file.Close()
	other := filepath.Join(dir, "other.spill")
	if err := os.WriteFile(other, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	next := newSpillRig(t, dir, 0)
	e, text := next.pack("a", 1000)
	next.Remove()
	wantText(t, e, text)
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); len(left) != 2 || left[0] != other || left[1] != running.file.Name() {
		t.Errorf("the directory holds %v", left)
	}
}
