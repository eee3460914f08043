package children

import (
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// freeRepeats is how often a change may be made again at once. People and tools undo a change a few times, and then stop.
	freeRepeats = 5
	// repeatInterval is the time between further repeats.
	repeatInterval = 30 * time.Second
	// writeMemory is how long a write is remembered. A later repeat starts the count again.
	writeMemory = 3 * repeatInterval
)

var seed = maphash.MakeSeed()

// recentWrites notices the writes that someone else keeps undoing. A handler writes only what differs, so if a write makes
// the same change as the last write to that object did, the change was undone in between. It holds nothing at rest.
type recentWrites struct {
	mu     sync.Mutex
	writes map[uint64]recentWrite
}

type recentWrite struct {
	// changes are sorted hashes.
	changes []uint64
	at      time.Time
	repeats int
	// cause names the field and whoever undoes it. It is empty until it has been looked up.
	cause string
}

func (w recentWrite) repeatedBy(changes []uint64, now time.Time) bool {
	return now.Sub(w.at) < writeMemory && slices.ContainsFunc(changes, func(change uint64) bool {
		_, found := slices.BinarySearch(w.changes, change)
		return found
	})
}

// check reports whether a write of these changes would be one repeat too many, and how long it must still wait.
func (r *recentWrites) check(key uint64, changes []uint64, now time.Time) (contested bool, wait time.Duration, cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.writes[key]
	if last.repeats < freeRepeats || !last.repeatedBy(changes, now) {
		return false, 0, ""
	}
	return true, max(repeatInterval-now.Sub(last.at), 0), last.cause
}

// add records a write that has made these changes.
func (r *recentWrites) add(key uint64, changes []uint64, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writes == nil {
		r.writes = map[uint64]recentWrite{}
		time.AfterFunc(writeMemory, r.sweep)
	}
	write := recentWrite{changes: slices.Sorted(slices.Values(changes)), at: now}
	if last := r.writes[key]; last.repeatedBy(changes, now) {
		write.repeats = last.repeats + 1
	}
	r.writes[key] = write
}

func (r *recentWrites) setCause(key uint64, cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, ok := r.writes[key]; ok {
		last.cause = cause
		r.writes[key] = last
	}
}

func (r *recentWrites) forget(key uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.writes, key)
}

func (r *recentWrites) sweep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.writes, func(_ uint64, w recentWrite) bool { return time.Since(w.at) >= writeMemory })
	if len(r.writes) == 0 {
		r.writes = nil
	} else {
		time.AfterFunc(writeMemory, r.sweep)
	}
}

// change is one value that a write sets. The value is nil for a field that it removes, and the length for a list that it cuts.
type change struct {
	path  string
	value any
}

func (c change) hash() uint64 { return maphash.Comparable(seed, c) }

// changesBy appends the values of a JSON merge patch that differ from those in have.
func changesBy(changes []change, path string, patch, have any) []change {
	switch patch := patch.(type) {
	case map[string]any:
		old, _ := have.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(patch)) {
			changes = changesBy(changes, path+"."+key, patch[key], old[key])
		}
	case []any:
		old, _ := have.([]any)
		if len(old) > len(patch) {
			changes = append(changes, change{path, len(patch)})
		}
		for i, item := range patch {
			var was any
			if i < len(old) {
				was = old[i]
			}
			changes = changesBy(changes, path+"["+strconv.Itoa(i)+"]", item, was)
		}
	case nil, string, bool, int64, float64:
		if patch != have {
			changes = append(changes, change{path, patch})
		}
	}
	return changes
}
