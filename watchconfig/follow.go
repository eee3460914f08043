package watchconfig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// pollPeriod bounds the delay where events do not come: on network file systems, or with inotify exhausted.
	pollPeriod = 2 * time.Second
	// lookPeriod is the time from an event to a look at the file, and between looks while it settles.
	lookPeriod = 40 * time.Millisecond
	// writeSettle is how long a file that was written in place must stay the same. The first half of a
	// spec is often a valid spec, and applying it would stop the watches in the second.
	writeSettle = time.Second
)

// Follow calls apply with the spec in a file, or with what is wrong with it: once at the start, and then
// whenever the content changes. It follows a ConfigMap volume's swaps, and a file that is renamed over,
// rewritten, or removed and made again. Calls are never concurrent. Follow returns nil when ctx ends.
func Follow(ctx context.Context, path string, apply func(*Spec, error)) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	f := follower{name: path, path: absolute, apply: apply}
	var events <-chan fsnotify.Event
	var lost <-chan error
	if f.watcher, err = fsnotify.NewWatcher(); err == nil {
		defer func() { _ = f.watcher.Close() }()
		events, lost = f.watcher.Events, f.watcher.Errors
	}
	f.deliver(f.read())

	poll := time.NewTicker(pollPeriod)
	defer poll.Stop()
	var look <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-events:
			f.written = f.written || event.Has(fsnotify.Write) && (event.Name == f.path || event.Name == f.target)
		case <-lost:
		case <-poll.C:
		case <-look:
			if look = nil; f.settled() {
				continue
			}
		}
		if look == nil {
			look = time.After(lookPeriod)
		}
	}
}

// content is what one look at the file found.
type content struct {
	data []byte
	info os.FileInfo
	err  error
}

func (c content) equal(other content) bool {
	return bytes.Equal(c.data, other.data) && fmt.Sprint(c.err) == fmt.Sprint(other.err)
}

type follower struct {
	// name is for messages; target is where path's links lead.
	name, path, target string
	apply              func(*Spec, error)
	// watcher is nil if the system has none to give.
	watcher *fsnotify.Watcher

	applied, latest content
	since           time.Time
	written         bool
}

// read first renews the watches, which are on directories because one on a file dies when it is replaced.
// A watch that cannot be had is made up for by polling.
func (f *follower) read() (c content) {
	f.target, _ = filepath.EvalSymlinks(f.path)
	if f.watcher != nil {
		_ = f.watcher.Add(filepath.Dir(f.path))
		if f.target != "" {
			_ = f.watcher.Add(filepath.Dir(f.target))
		}
	}
	switch c.info, c.err = os.Stat(f.path); {
	case c.err != nil:
	case !c.info.Mode().IsRegular():
		c.err = fmt.Errorf("%s is not a regular file, so it cannot be followed", f.name)
	default:
		c.data, c.err = readFile(f.path)
	}
	return c
}

// settled applies a change that has stopped changing, and returns false while one has not.
func (f *follower) settled() bool {
	now := f.read()
	switch {
	case now.equal(f.applied):
		f.applied, f.latest, f.written = now, now, false
		return true
	case !now.equal(f.latest):
		f.latest, f.since = now, time.Now()
		return false
	}
	swapped := !f.written && len(now.data) > 0 && !os.SameFile(now.info, f.applied.info)
	if !swapped && time.Since(f.since) < writeSettle {
		return false
	}
	f.deliver(now)
	return true
}

func (f *follower) deliver(c content) {
	f.applied, f.latest, f.written = c, c, false
	if c.err != nil {
		f.apply(nil, c.err)
		return
	}
	f.apply(parse(f.name, c.data))
}
