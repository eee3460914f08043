package cluster

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
)

type hold struct {
	match    Match
	released chan struct{}
}

// HoldEvents keeps back the events of matching watches, open and future, until release is called.
func (p *Proxy) HoldEvents(m Match) (release func()) {
	h := &hold{match: m, released: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds = append(p.holds, h)
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.holds = slices.DeleteFunc(p.holds, func(other *hold) bool { return other == h })
		close(h.released)
	})
}

// HoldsEvents reports whether the events of some open watch of a resource are kept back.
func (p *Proxy) HoldsEvents(resource string) (held bool) {
	p.eachWatch(On("watch", resource), func(r Request, _ context.CancelFunc) {
		held = held || slices.ContainsFunc(p.holds, func(h *hold) bool { return h.match.matches(r) })
	})
	return held
}

// OpenWatches returns how many matching watches are open.
func (p *Proxy) OpenWatches(m Match) int {
	return p.eachWatch(m, func(Request, context.CancelFunc) {})
}

// CutWatches ends the matching watches, as the server does every few minutes, and returns their number.
// Clients may resume them. Events that were held back are not sent.
func (p *Proxy) CutWatches(m Match) int {
	return p.eachWatch(m, func(_ Request, cut context.CancelFunc) { cut() })
}

// ExpireWatches is CutWatches, but an attempt to resume gets 410 Gone, so that the client must list again.
func (p *Proxy) ExpireWatches(m Match) int {
	return p.eachWatch(m, func(r Request, cut context.CancelFunc) {
		p.expired[r.stream()] = true
		cut()
	})
}

func (p *Proxy) eachWatch(m Match, f func(Request, context.CancelFunc)) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r, cut := range p.watches {
		if m.matches(*r) {
			f(*r, cut)
			n++
		}
	}
	return n
}

func (p *Proxy) resumesExpired(r Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if Lists(r) {
		delete(p.expired, r.stream())
	}
	// A watch that names no version resumes nothing.
	return r.Verb == "watch" && r.Query.Get("resourceVersion") != "" && p.expired[r.stream()]
}

func (p *Proxy) relayEvents(ctx context.Context, cut context.CancelFunc, w http.ResponseWriter, r *Request, events io.Reader) {
	p.mu.Lock()
	p.watches[r] = cut
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, r)
	}()
	control := http.NewResponseController(w)
	buf := make([]byte, 32<<10)
	for control.Flush() == nil {
		n, readErr := events.Read(buf)
		if !p.waitForRelease(ctx, r) {
			return
		}
		if _, err := w.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// waitForRelease reports whether the watch is still open once no hold matches it.
func (p *Proxy) waitForRelease(ctx context.Context, r *Request) bool {
	for ctx.Err() == nil {
		var released chan struct{}
		p.mu.Lock()
		if i := slices.IndexFunc(p.holds, func(h *hold) bool { return h.match.matches(*r) }); i >= 0 {
			released = p.holds[i].released
		}
		p.mu.Unlock()
		if released == nil {
			return true
		}
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return false
}
