package cache

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A streamed list is given up once it has been silent for maxSilence in all, counted in steps of silenceStep.
const silenceStep, maxSilence = 250 * time.Millisecond, 10 * time.Second

// renewAfter is how many events may follow a streamed list before its watch is renewed. The server compresses each of
// them by itself, which costs more than the event does. It does not compress an ordinary watch.
const renewAfter = 100

// errClosedAtOnce is for a watch that the Reflector answers with a new list: one that ends within a second, with no event.
var errClosedAtOnce = errors.New("the server closed the watch at once")

// stream passes a watch's events to client-go's Reflector, and notices what the Reflector keeps to itself: a watch that
// closes at once or with an ERROR event, and a streamed list that never ends because the server ignored sendInitialEvents.
type stream struct {
	reflector *reflector
	events    chan watch.Event
	stopped   chan struct{}
	stop      sync.Once
	// afterList says that this is the first watch since a list.
	afterList bool
	started   time.Time
	// err is from an ERROR event after the initial events. During them, the Reflector falls back to a plain list.
	err atomic.Pointer[error]
	// renewed says that the watch was ended on purpose.
	renewed atomic.Bool
}

func (r *reflector) newStream(source watch.Interface, streamedList bool) *stream {
	s := &stream{reflector: r, events: make(chan watch.Event), stopped: make(chan struct{}), afterList: r.watches == 0, started: time.Now()}
	r.watches++
	go s.relay(source, streamedList)
	return s
}

// ResultChan implements watch.Interface.
func (s *stream) ResultChan() <-chan watch.Event { return s.events }

// Stop implements watch.Interface. The Reflector calls it after it has applied the last event, so that is when an
// error is reported.
func (s *stream) Stop() {
	s.stop.Do(func() {
		close(s.stopped)
		if s.renewed.Load() {
			s.reflector.timeout = time.Time{}
		}
		// An expired resourceVersion only calls for a new list, unless a list has just returned it.
		if err := s.err.Load(); err != nil && (!expired(*err) || s.afterList && time.Since(s.started) < healthyAfter) {
			s.reflector.fail("watch", *err)
		}
	})
}

func (s *stream) relay(source watch.Interface, listing bool) {
	defer close(s.events)
	defer source.Stop()
	var steps <-chan time.Time
	streamedList, events := listing, 0
	if listing {
		steps = time.Tick(silenceStep)
	}
	quietSince := time.Now() // zero once an event has followed the initial ones
	for silence, heard := time.Duration(0), false; silence < maxSilence; {
		select {
		case <-s.stopped:
			return
		case <-steps:
			if !heard {
				silence += silenceStep
			}
			heard = false
		case event, open := <-source.ResultChan():
			switch heard = true; {
			case !open:
				if !listing && s.afterList && time.Since(quietSince) < time.Second {
					s.err.CompareAndSwap(nil, &errClosedAtOnce)
				}
				return
			case !listing && event.Type == watch.Error:
				s.err.Store(new(apierrors.FromObject(event.Object)))
			case !listing:
				quietSince, events = time.Time{}, events+1
			case endsInitialEvents(event):
				listing, steps, quietSince = false, nil, time.Now()
			case event.Type != watch.Added && event.Type != watch.Error:
				silence = maxSilence // Initial events are all adds, so this is an ordinary watch.
			}
			select {
			case s.events <- event:
			case <-s.stopped:
				return
			}
			if streamedList && events == renewAfter {
				s.renewed.Store(true)
				return
			}
		}
	}
	s.reflector.informer.stopStreaming()
}

func endsInitialEvents(event watch.Event) bool {
	if event.Type != watch.Bookmark {
		return false
	}
	bookmark, err := meta.Accessor(event.Object)
	return err == nil && bookmark.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// stopStreaming makes the informer use plain lists from now on.
func (i *Informer) stopStreaming() {
	if !i.plainLists.Swap(true) {
		i.pool.Log.Warn("the server does not stream lists of this kind, so it is listed in pages", "kind", i.scope.Kind.String())
	}
}
