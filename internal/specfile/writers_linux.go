package specfile

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writers knows which files have been written and not closed yet. fsnotify does not report that a file was closed, so this reads
// inotify's events itself. The nil value knows of no writer.
type writers struct {
	fd    int
	dirs  map[int32]string
	files map[string]openFile
}

type openFile struct {
	// opened counts those who have the file open. truncate(2) changes a file without opening it.
	opened   int
	modified bool
}

// newWriters returns nil if inotify is exhausted.
func newWriters() *writers {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &writers{fd: fd, dirs: map[int32]string{}, files: map[string]openFile{}}
}

func (w *writers) close() {
	if w != nil {
		_ = unix.Close(w.fd)
	}
}

// watch takes a directory's path with its links resolved.
func (w *writers) watch(dir string) {
	if w == nil {
		return
	}
	const events = unix.IN_OPEN | unix.IN_MODIFY | unix.IN_CLOSE | unix.IN_MOVE | unix.IN_DELETE
	if descriptor, err := unix.InotifyAddWatch(w.fd, dir, events|unix.IN_EXCL_UNLINK); err == nil {
		w.dirs[int32(descriptor)] = dir
	}
}

// writing reports whether someone has changed a file and still has it open.
func (w *writers) writing(path string) bool {
	w.catchUp()
	return w != nil && w.files[path].modified
}

func (w *writers) catchUp() {
	var buffer [4096]byte
	for w != nil {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil {
			return // There are no more events.
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var event unix.InotifyEvent
			size, err := binary.Decode(rest, binary.NativeEndian, &event)
			if err != nil {
				break
			}
			w.note(event, string(bytes.TrimRight(rest[size:][:event.Len], "\x00")))
			rest = rest[size+int(event.Len):]
		}
	}
}

func (w *writers) note(event unix.InotifyEvent, name string) {
	path := filepath.Join(w.dirs[event.Wd], name)
	file := w.files[path]
	switch {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		clear(w.files)
		return
	case event.Mask&unix.IN_IGNORED != 0:
		delete(w.dirs, event.Wd)
		return
	case event.Mask&unix.IN_OPEN != 0:
		file.opened++
	case event.Mask&unix.IN_MODIFY != 0:
		file.modified = true
	case event.Mask&unix.IN_CLOSE_NOWRITE != 0:
		file.opened--
	default: // The writer has closed it, or the name now stands for another file.
		file.opened = 0
	}
	if file.opened > 0 {
		w.files[path] = file
	} else {
		delete(w.files, path)
	}
}
