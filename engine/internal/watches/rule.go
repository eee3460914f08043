package watches

import (
	"sync"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/object"
)

// spareBacklog is how many bytes of objects may wait for a rule, beyond the old and new versions of a whole relist.
const spareBacklog = 4 << 20

// candidate is an add or an update that waits for the when rule.
type candidate struct {
	before, after *store.Entry
	key           object.Key
	cause         object.Cause
}

func (c candidate) size() int64 {
	if c.before == nil {
		return c.after.Size()
	}
	return c.before.Size() + c.after.Size()
}

// ruleBacklog keeps a rule off the informer's goroutine, where a slow one would delay the cache and every watch that shares it.
type ruleBacklog struct {
	mu sync.Mutex
	// waiting begins with the candidate that is being evaluated. A goroutine runs while there is one.
	waiting []candidate
	bytes   int64
}

// filter sends a candidate on if it passes the rule. The rule only saves work, so one that it has no time for passes too.
func (r *router) filter(c candidate) {
	_, cached := r.informer.Load().Size()
	b := &r.backlog
	b.mu.Lock()
	full := b.bytes > 2*cached+spareBacklog
	if !full {
		if b.waiting, b.bytes = append(b.waiting, c), b.bytes+c.size(); len(b.waiting) == 1 {
			go r.drainBacklog(c)
		}
	}
	b.mu.Unlock()
	if full {
		r.send(c.key, c.cause)
	}
}

func (r *router) drainBacklog(c candidate) {
	var texts [2][]byte
	for b, more := &r.backlog, true; more; {
		pass, err := r.passesRule(c, &texts)
		switch c.cause.RuleFailed = err != nil; {
		case r.term.Err() != nil:
		case pass || err != nil:
			r.send(c.key, c.cause)
		default:
			r.drop(c.cause, "when is false")
		}
		b.mu.Lock()
		b.waiting[0], b.waiting, b.bytes = candidate{}, b.waiting[1:], b.bytes-c.size()
		if more = len(b.waiting) > 0; more {
			c = b.waiting[0]
		} else {
			b.waiting = nil
		}
		b.mu.Unlock()
	}
}

// passesRule lets through whatever still waits when the watch stops. It unpacks the two versions into texts.
func (r *router) passesRule(c candidate, texts *[2][]byte) (bool, error) {
	if r.leading.Err() != nil {
		return true, nil
	}
	vars := expression.Vars{"object": nil, "oldObject": nil}
	for i, version := range []struct {
		name  string
		entry *store.Entry
	}{{"object", c.after}, {"oldObject", c.before}} {
		if version.entry == nil || !r.when.Reads(version.name) {
			continue
		}
		text, err := version.entry.Unpack(texts[i][:0])
		if err != nil {
			return false, err
		}
		texts[i], vars[version.name] = text, expression.Decode(text)
	}
	return r.when.Bool(expression.Metered(expression.WithMeter(r.leading, r.set.Meter), vars))
}

// unfiltered counts the events that wait for the watch's rule.
func (w *watch) unfiltered() int {
	r := w.router.Load()
	if r == nil {
		return 0
	}
	r.backlog.mu.Lock()
	defer r.backlog.mu.Unlock()
	return len(r.backlog.waiting)
}

// Unfiltered counts, by handler name, the events that wait for a rule.
func (s *Set) Unfiltered() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := map[string]int{}
	for _, e := range s.entries {
		for _, w := range []*watch{e.current, e.previous} {
			if w == nil || w.when == nil {
				continue
			}
			for _, handler := range w.Handlers {
				counts[handler] += w.unfiltered()
			}
		}
	}
	return counts
}
