package queue

import "container/heap"

// backlogShare takes every eighth key from the backlog, so that steady changes cannot starve it.
const backlogShare = 8

// order decides which key is reconciled next. Keys from live events come out in order of arrival, ahead of the
// backlog that a list found. The backlog comes out newest object first, because after a restart the newest objects
// are the most likely to need work.
type order struct {
	live    []*item
	backlog newestFirst
	popped  int
}

func (o *order) len() int { return len(o.live) + len(o.backlog) }

func (o *order) push(it *item) {
	if it.backlog {
		heap.Push(&o.backlog, it)
	} else {
		o.live = append(o.live, it)
	}
}

// promote moves an item out of the backlog when a live event queues it again.
func (o *order) promote(it *item) {
	if it.backlog {
		o.push(o.takeFromBacklog(it))
	}
}

func (o *order) pop() *item {
	o.popped++
	if len(o.live) == 0 || len(o.backlog) > 0 && o.popped%backlogShare == 0 {
		return o.takeFromBacklog(o.backlog[0])
	}
	it := o.live[0]
	o.live[0], o.live = nil, o.live[1:]
	return it
}

func (o *order) takeFromBacklog(it *item) *item {
	heap.Remove(&o.backlog, it.heapIndex)
	if it.backlog = false; len(o.backlog) == 0 {
		o.backlog = nil // Free the memory that the first list needed.
	}
	return it
}

// newestFirst implements heap.Interface.
type newestFirst []*item

func (h *newestFirst) Len() int           { return len(*h) }
func (h *newestFirst) Less(a, b int) bool { return (*h)[a].created > (*h)[b].created }

func (h *newestFirst) Swap(a, b int) {
	s := *h
	s[a], s[b] = s[b], s[a]
	s[a].heapIndex, s[b].heapIndex = a, b
}

func (h *newestFirst) Push(x any) {
	it, _ := x.(*item)
	it.heapIndex = len(*h)
	*h = append(*h, it)
}

func (h *newestFirst) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return it
}
