package watchconfig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/watchwright/watchwright/internal/watchdog"
)

const (
	// pollPeriod bounds the delay if no events arrive, as on a network file system or when inotify is exhausted.
	pollPeriod = 2 * time.Second
	// checkPeriod is the delay between an event and reading the file, and between reads while the file keeps changing.
	checkPeriod = 40 * time.Millisecond
	// writeQuietPeriod is how long a file that was written in place must stay unchanged. The first half of a
	// spec is often a valid spec, and applying it would stop the watches in the second half.
	writeQuietPeriod = time.Second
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
	f.deliver(ctx, f.read())

	poll := time.NewTicker(pollPeriod)
	defer poll.Stop()
	var check <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-events:
			f.written = f.written || event.Has(fsnotify.Write) && (event.Name == f.path || event.Name == f.target)
		case <-lost:
		case <-poll.C:
		case <-check:
			if check = nil; f.applyIfStable(ctx) {
				continue
			}
		}
		if check == nil {
			check = time.After(checkPeriod)
		}
	}
}

// content is the result of reading the file once.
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
	// watcher is nil if file system events are unavailable.
	watcher *fsnotify.Watcher

	applied, latest content
	since           time.Time
	written         bool
}

// read renews the fsnotify watches and then reads the file. It watches the directories, because a watch on the file
// ends when the file is replaced. If adding a watch fails, polling still finds the change.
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

// applyIfStable applies new content once it has stopped changing. It returns false if the file must be checked again.
func (f *follower) applyIfStable(ctx context.Context) bool {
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
	if !swapped && time.Since(f.since) < writeQuietPeriod {
		return false
	}
	f.deliver(ctx, now)
	return true
}

func (f *follower) deliver(ctx context.Context, c content) {
	f.applied, f.latest, f.written = c, c, false
	if c.err != nil {
		f.apply(nil, c.err)
		return
	}
	// A spec that takes too long to check must not keep a corrected one from being read.
	spec, err := watchdog.Run(ctx, watchdog.LoadTimeout, func() (*Spec, error) { return parse(f.name, c.data) })
	if ctx.Err() == nil {
		f.apply(spec, err)
	}
}
