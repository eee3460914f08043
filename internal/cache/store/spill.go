package store

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// DefaultSpillLimit is the most disk space that a [Spill] takes, unless it is given another limit.
const DefaultSpillLimit = 4 << 30

const (
	spillPattern = "watchwright-*.spill"
	// flushEvery bounds the dirty pages, which count towards a container's memory limit and cannot be reclaimed at once.
	flushEvery = 8 << 20
)

// The reasons why a [Spill] saves less memory than it should.
const (
	spillAtLimit     = "limit"
	spillWriteFailed = "write"
	spillReadFailed  = "read"
	spillOnTmpfs     = "tmpfs"
)

var spillProblems = map[string]string{
	spillAtLimit:     "the spill file is at its size limit, so further objects stay in memory",
	spillWriteFailed: "the spill file cannot be written, so further objects stay in memory",
	spillReadFailed:  "the spill file cannot be read, so all objects stay in memory from now on",
	spillOnTmpfs:     "the spill directory is on tmpfs, so the file takes memory too",
}

// ErrBodyLost is the error of an entry whose body could not be read back from its file. The object still exists.
var ErrBodyLost = errors.New("the cached object cannot be read from the spill file")

// Spill is a file that holds the bodies of entries. Each is sealed with AES-GCM, under a key that never leaves the
// process, and its space is freed when its entry is garbage collected. It is safe for concurrent use.
//
// The file has a name, because the kubelet counts an emptyDir by walking it. It is locked while its process lives, so
// the next process can tell that it has been left behind, and remove it.
type Spill struct {
	file   *os.File
	cipher cipher.AEAD
	log    *slog.Logger
	limit  int64
	// sealed counts the bodies so far. The count is a body's nonce, so no other body authenticates in its place.
	sealed    atomic.Uint64
	unflushed atomic.Int64
	// broken is closed after the first read that fails. Nothing is written from then on.
	broken    chan struct{}
	breakOnce sync.Once

	mu       sync.Mutex
	space    space
	problems map[string]bool
}

// OpenSpill makes a file in a directory that exists. A limit of zero means [DefaultSpillLimit].
func OpenSpill(dir string, limit int64, log *slog.Logger) (*Spill, error) {
	if limit < 0 {
		return nil, fmt.Errorf("the spill limit is negative: %d", limit)
	}
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	s := &Spill{log: log.With("dir", dir), limit: cmp.Or(limit, DefaultSpillLimit), broken: make(chan struct{}), problems: map[string]bool{}}
	if s.cipher, err = cipher.NewGCM(block); err != nil {
		return nil, err
	}
	if s.file, err = createSpillFile(dir); err != nil {
		return nil, fmt.Errorf("cannot use the spill directory: %w", err)
	}
	s.space.punch = func(offset, size int64) error { return punchHole(s.file, offset, size) }
	if onTmpfs(s.file) {
		s.report(spillOnTmpfs, nil)
	}
	return s, nil
}

// createSpillFile also removes the files of processes that have ended.
func createSpillFile(dir string) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	lock(folder, true) // Another process must not find our file before we have locked it.
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if ours, _ := filepath.Match(spillPattern, name); !ours {
			continue
		}
		if left, err := os.Open(filepath.Join(dir, name)); err == nil {
			if lock(left, false) {
				_ = os.Remove(left.Name()) // It only wastes space.
			}
			left.Close()
		}
	}
	file, err := os.CreateTemp(dir, spillPattern)
	if err == nil {
		lock(file, false)
	}
	return file, err
}

// Remove takes the file out of its directory. Its entries stay readable. The receiver may be nil.
func (s *Spill) Remove() {
	if s != nil {
		_ = os.Remove(s.file.Name()) // Otherwise the next process does.
	}
}

// Broken returns a channel that is closed once a read has failed. The receiver may be nil.
func (s *Spill) Broken() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.broken
}

func (s *Spill) isBroken() bool {
	select {
	case <-s.broken:
		return true
	default:
		return false
	}
}

// Usage returns the disk space that the file takes, and for each possible problem whether the file has it now.
func (s *Spill) Usage() (bytes int64, problems map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	problems = map[string]bool{}
	for reason := range spillProblems {
		problems[reason] = s.problems[reason]
	}
	return s.space.used, problems
}

// report logs a problem, unless the file already has it.
func (s *Spill) report(reason string, err error) {
	s.mu.Lock()
	known := s.problems[reason]
	s.problems[reason] = true
	s.mu.Unlock()
	if !known {
		s.log.Warn(spillProblems[reason], "limit", s.limit, "error", err)
	}
}

// spilledEntry is an entry with no body in memory.
type spilledEntry struct {
	Entry
	file  *Spill
	nonce uint64
	slot
}

// spilled returns nil for an entry whose body is in memory. Only an entry that is part of a spilledEntry has no body.
func (e *Entry) spilled() *spilledEntry {
	if e.body != "" || e.base == notPacked || e.base == nil {
		return nil
	}
	return (*spilledEntry)(unsafe.Pointer(e))
}

// Unreliable reports whether the entry's body is in a file that has failed a read.
func (e *Entry) Unreliable() bool { return e.spilled() != nil && e.spilled().file.isBroken() }

// spilledSize returns the bytes that the entry has in a file.
func (e *Entry) spilledSize() int64 {
	if on := e.spilled(); on != nil {
		return int64(on.size)
	}
	return 0
}

func nonce(count uint64) []byte { return binary.LittleEndian.AppendUint64(make([]byte, 4, 12), count) }

// write returns an entry like e whose body is in the file, or nil if the file cannot take it.
func (s *Spill) write(c *codec, e *Entry) *Entry {
	if s.isBroken() {
		return nil
	}
	s.mu.Lock()
	at, ok := s.space.take(len(e.body)+s.cipher.Overhead(), s.limit)
	s.mu.Unlock()
	if !ok {
		s.report(spillAtLimit, nil)
		return nil
	}
	on := &spilledEntry{Entry: Entry{identity: e.identity, sharedMeta: e.sharedMeta, base: e.base}, file: s, nonce: s.sealed.Add(1), slot: at}
	c.sealed = s.cipher.Seal(c.sealed[:0], nonce(on.nonce), bytesOf(e.body), nil)
	if _, err := s.file.WriteAt(c.sealed, at.offset); err != nil {
		s.free(at)
		s.report(spillWriteFailed, err)
		return nil
	}
	runtime.AddCleanup(on, spillSlot.free, spillSlot{s, at})
	if s.unflushed.Add(int64(at.size)) >= flushEvery {
		s.unflushed.Store(0)
		startFlush(s.file)
		// Only so many good writes end a problem, or a file that is nearly full would be logged for every other object.
		s.mu.Lock()
		s.problems[spillAtLimit], s.problems[spillWriteFailed] = false, false
		s.mu.Unlock()
	}
	return &on.Entry
}

type spillSlot struct {
	file *Spill
	slot
}

func (s spillSlot) free() { s.file.free(s.slot) }

func (s *Spill) free(at slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.space.give(at)
}

// read returns the body, which is valid until the codec's next use.
func (on *spilledEntry) read(c *codec) (body []byte, err error) {
	s := on.file
	c.sealed = slices.Grow(c.sealed[:0], on.size)[:on.size]
	if _, err = s.file.ReadAt(c.sealed, on.offset); err == nil {
		body, err = s.cipher.Open(c.sealed[:0], nonce(on.nonce), c.sealed, nil)
	}
	runtime.KeepAlive(on) // Its cleanup would give the slot to another body.
	if err != nil {
		s.breakOnce.Do(func() { close(s.broken) })
		s.report(spillReadFailed, err)
		return nil, fmt.Errorf("%w: %w", ErrBodyLost, err)
	}
	return body, nil
}
