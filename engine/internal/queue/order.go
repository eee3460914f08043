package queue

import (
	"container/heap"
	"sync"

	"github.com/watchwright/watchwright/engine/internal/object"
)

// backlogShare makes every so-manieth key come from the backlog, so that steady changes cannot starve it.
const backlogShare = 8

// order is a workqueue's storage. Live changes come out in order of arrival and ahead of the backlog,
// which comes out newest object first: after a restart, that is the work most likely to be undone.
type order struct {
	mu      sync.Mutex
	waiting map[object.Key]*slot
	heap    slots
	live    []object.Key
	popped  int
	// hint marks the key that is being added as backlog, because a workqueue passes nothing but the key.
	hint *slot
}

type slot struct {
	key     object.Key
	created int64
	index   int
}

func (o *order) setHint(s *slot) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hint = s
}

func (o *order) hinted(key object.Key) bool { return o.hint != nil && o.hint.key == key }

func (o *order) Push(key object.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.hinted(key) {
		o.live = append(o.live, key)
		return
	}
	if o.waiting == nil {
		o.waiting = map[object.Key]*slot{}
	}
	o.waiting[key] = o.hint
	heap.Push(&o.heap, o.hint)
	o.hint = nil
}

// Touch moves a key of the backlog forward when a live change queues it again.
func (o *order) Touch(key object.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s := o.waiting[key]; s != nil && !o.hinted(key) {
		o.live = append(o.live, o.remove(s))
	}
}

func (o *order) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.live) + len(o.heap)
}

func (o *order) Pop() object.Key {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.popped++
	if len(o.live) == 0 || len(o.heap) > 0 && o.popped%backlogShare == 0 {
		return o.remove(o.heap[0])
	}
	key := o.live[0]
	o.live[0], o.live = object.Key{}, o.live[1:]
	return key
}

func (o *order) remove(s *slot) object.Key {
	heap.Remove(&o.heap, s.index)
	delete(o.waiting, s.key)
	if len(o.heap) == 0 {
		o.waiting, o.heap = nil, nil // Give back what a first list needed.
	}
	return s.key
}

// slots is a heap with the newest on top.
type slots []*slot

func (h *slots) Len() int           { return len(*h) }
func (h *slots) Less(a, b int) bool { return (*h)[a].created > (*h)[b].created }

func (h *slots) Swap(a, b int) {
	s := *h
	s[a], s[b] = s[b], s[a]
	s[a].index, s[b].index = a, b
}

func (h *slots) Push(x any) {
	s, _ := x.(*slot)
	s.index = len(*h)
	*h = append(*h, s)
}

func (h *slots) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return s
}
