package specfile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// pollPeriod bounds the delay if no events arrive, as on a network file system or when inotify is exhausted.
	pollPeriod = 2 * time.Second
	// checkPeriod is the delay between an event and reading the files, and between reads while a file keeps changing.
	checkPeriod = 40 * time.Millisecond
	// writeQuietPeriod is how long a file that was written in place, or removed, must stay so. The first half of a spec
	// is often a valid spec, and applying it would stop the watches in the second half. Some editors move a file away
	// before they write it again.
	writeQuietPeriod = time.Second
)

// Follower follows files and directories. It follows a ConfigMap volume's swaps, and a file that is renamed over,
// rewritten, or removed and made again. It is not safe for concurrent use.
//
// A file that leaves a directory is no longer reported. A file that was named itself, or whose directory cannot be
// listed, is reported with an error instead.
type Follower struct {
	paths     []*followedPath
	filesOnly bool
	// files is keyed by name. It is nil before the first read.
	files map[string]*followedFile
	// watcher is nil if file system events are unavailable.
	watcher *fsnotify.Watcher
	// writers is nil until Run.
	writers *writers
	// written holds the absolute paths that have been written in place since they were last reported.
	written map[string]bool
}

type followedPath struct {
	name, absolute string
	// members are the names of the path's files, sorted. They include those whose removal has not been reported yet.
	members []string
}

type followedFile struct {
	// target is where the links of the absolute path lead.
	absolute, target string
	reported, latest content
	since            time.Time
}

// content is the result of reading a file once. The zero value stands for a file that its directory does not list.
type content struct {
	File
	info   os.FileInfo
	listed bool
}

func (c content) equal(other content) bool {
	return c.listed == other.listed && c.SameContent(other.File)
}

// NewFollower follows paths, each of which may be a file or a directory.
func NewFollower(paths ...string) *Follower {
	f := &Follower{written: map[string]bool{}}
	for _, path := range paths {
		f.paths = append(f.paths, &followedPath{name: path, absolute: absolute(path)})
	}
	return f
}

// NewFileFollower follows one path, and reports an error if it is a directory.
func NewFileFollower(path string) *Follower {
	f := NewFollower(path)
	f.filesOnly = true
	return f
}

// Files returns the files as last reported, in the order of the paths. The first call reads them.
func (f *Follower) Files() []File {
	if f.files == nil {
		f.check()
	}
	var files []File
	for _, name := range f.names() {
		if c := f.files[name].reported; c.listed {
			files = append(files, c.File)
		}
	}
	return files
}

// Run calls report with all the files: once at the start, and then whenever one has changed, come or gone. It returns
// when ctx ends.
func (f *Follower) Run(ctx context.Context, report func([]File)) {
	var events <-chan fsnotify.Event
	var lost <-chan error
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		defer func() { _ = watcher.Close() }()
		f.watcher, events, lost = watcher, watcher.Events, watcher.Errors
	}
	f.writers = newWriters()
	defer f.writers.close()
	report(f.Files())

	poll := time.NewTicker(pollPeriod)
	defer poll.Stop()
	for check := time.After(checkPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if event.Has(fsnotify.Write) {
				f.written[event.Name] = true
			}
		case <-lost:
		case <-poll.C:
		case <-check:
			changed, stable := f.check()
			if changed {
				report(f.Files())
			}
			if check = nil; stable {
				continue
			}
		}
		if check == nil {
			check = time.After(checkPeriod)
		}
	}
}

func (f *Follower) names() (names []string) {
	for _, p := range f.paths {
		names = append(names, p.members...)
	}
	return Unique(names)
}

// check reads every file, and accepts the new content of those that have stopped changing. If not all have, it must be
// called again.
func (f *Follower) check() (changed, stable bool) {
	first, listed := f.files == nil, map[string]bool{}
	defer f.writers.catchUp() // The reads below cause events too.
	for _, p := range f.paths {
		present := f.list(p)
		for _, name := range present {
			listed[absolute(name)] = true
		}
		p.members = slices.Compact(slices.Sorted(slices.Values(append(p.members, present...))))
	}
	files := map[string]*followedFile{}
	stable = true
	for _, name := range f.names() {
		file := f.files[name]
		if file == nil {
			file = &followedFile{absolute: absolute(name)}
		}
		files[name] = file
		var now content
		if listed[file.absolute] {
			now = f.read(name, file)
		}
		if differs := !now.equal(file.reported); first || !differs || f.hasSettled(file, now) {
			file.reported, file.latest, changed = now, now, changed || differs
			delete(f.written, file.absolute)
			delete(f.written, file.target)
		} else {
			stable = false
		}
	}
	for _, p := range f.paths {
		p.members = slices.DeleteFunc(p.members, func(name string) bool {
			leaving := files[name] != nil && files[name].reported.listed
			return !leaving && !listed[absolute(name)]
		})
	}
	if f.files = files; stable {
		clear(f.written)
	}
	return changed, stable
}

// list returns the names of a path's files. A directory that cannot be listed keeps the files that it had.
func (f *Follower) list(p *followedPath) []string {
	if f.filesOnly {
		return []string{p.name}
	}
	info, err := os.Stat(p.name)
	if err == nil && info.IsDir() {
		f.watch(p.absolute)
		if dir, err := filepath.EvalSymlinks(p.absolute); err == nil {
			f.writers.watch(dir)
		}
		var files []string
		if files, err = listDir(p.name); err == nil {
			return files
		}
	}
	if err != nil && len(p.members) > 0 {
		return slices.Clone(p.members)
	}
	return []string{p.name}
}

// watch adds or renews the fsnotify watch on a directory. If that fails, polling still finds the change.
func (f *Follower) watch(dir string) {
	if f.watcher != nil {
		_ = f.watcher.Add(dir)
	}
}

// read watches the file's directories, because a watch on the file would end when the file is replaced.
func (f *Follower) read(name string, file *followedFile) content {
	f.watch(filepath.Dir(file.absolute))
	if file.target, _ = filepath.EvalSymlinks(file.absolute); file.target != "" {
		f.watch(filepath.Dir(file.target))
		f.writers.watch(filepath.Dir(file.target))
	}
	c := content{File: File{Name: name}, listed: true}
	switch c.info, c.Err = os.Stat(file.absolute); {
	case c.Err != nil:
	case c.info.Mode().IsRegular(), c.info.IsDir() && !f.filesOnly: // Such a directory could not be listed, and Read says why.
		c.Data, c.Err = Read(file.absolute)
	default:
		c.Err = fmt.Errorf("%s is not a regular file, so it cannot be followed", name)
	}
	return c
}

// hasSettled reports whether a file's new content has stopped changing, and its writer has closed it.
func (f *Follower) hasSettled(file *followedFile, now content) bool {
	if !now.equal(file.latest) || f.writers.writing(file.target) {
		file.latest, file.since = now, time.Now()
		return false
	}
	written := f.written[file.absolute] || f.written[file.target]
	swapped := !written && len(now.Data) > 0 && !os.SameFile(now.info, file.reported.info)
	return swapped || time.Since(file.since) >= writeQuietPeriod
}
