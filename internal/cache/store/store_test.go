package store

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

func TestStoreAgreesWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(8, 8))
	p, s := jsonPacker(Options{Kind: widgetKind}), New()
	model := map[[2]string]*Entry{}
	for step := range 2000 {
		key := [2]string{[]string{"", "a", "b"}[r.IntN(3)], fmt.Sprint(r.IntN(60))}
		if key[0] == "b" {
			key[1] = fmt.Sprint(r.IntN(2)) // This namespace often has one entry, or none.
		}
		var old *Entry
		want := model[key]
		// Filling and draining in turn makes the tables shrink.
		if filling := step/400%2 == 0; filling == (r.IntN(10) > 0) {
			model[key] = pack(t, p, rawObject(t, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q,"labels":{"l":"%d"}}}`, key[0], key[1], r.IntN(20))))
			old = s.Put(model[key])
		} else {
			old = s.Delete(key[0], key[1])
			delete(model, key)
		}
		if old != want || s.Get(key[0], key[1]) != model[key] || s.Len() != len(model) || len(s.List("")) != len(model) {
			t.Fatalf("step %d on %q: the store and the map differ", step, key)
		}
		inA := s.List("a")
		for key, e := range model {
			if slices.Contains(inA, e) != (key[0] == "a") {
				t.Fatalf("step %d: List is wrong about %q", step, key)
			}
		}
	}
	// A second store of the same entries keeps its own count.
	second, bytes := New(), s.Bytes()
	for _, e := range s.List("") {
		second.Put(e)
		second.Put(e)
	}
	for _, each := range []*Store{second, s} {
		if s.Bytes() != bytes {
			t.Errorf("Bytes went from %d to %d", bytes, s.Bytes())
		}
		for key := range model {
			each.Delete(key[0], key[1])
		}
		if each.Len() != 0 || each.Bytes() != 0 {
			t.Errorf("an emptied store has %d entries and %d bytes", each.Len(), each.Bytes())
		}
	}
}

// liveHeap collects until pools are empty and the weak tables are cleaned up, which happens in the background.
func liveHeap() int64 {
	var stats runtime.MemStats
	for last, steady := uint64(0), 0; steady < 3; last = stats.HeapAlloc {
		runtime.GC()
		time.Sleep(5 * time.Millisecond)
		runtime.ReadMemStats(&stats)
		if steady++; stats.HeapAlloc+4096 < last {
			steady = 0
		}
	}
	return int64(stats.HeapAlloc)
}

func TestBytesMatchesHeap(t *testing.T) {
	for name, c := range map[string]struct{ objects, namespaces, apps, data, keepOneIn int }{
		"replicas":          {2000, 10, 40, 100, 1},
		"nothing shared":    {1200, 1200, 1200, 10, 1},
		"one namespace":     {1850, 1, 1850, 10, 1},
		"large":             {20, 1, 1, 50_000, 1},
		"after mass delete": {4000, 1, 2000, 100, 9},
	} {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(9, 9))
			before := liveHeap()
			p, s := jsonPacker(Options{Kind: widgetKind}), New()
			for i := range c.objects * 5 / 4 {
				id := i % c.objects
				s.Put(pack(t, p, rawObject(t, fmt.Sprintf(`{"metadata":{"name":"widget-%d","namespace":"team-%d","uid":%q,"resourceVersion":"%d",
					"labels":{"app":"app-%[5]d"},"ownerReferences":[{"kind":"App","name":"app-%[5]d","uid":"%036[5]d","controller":true}]},"data":%[6]q}`,
					id, id%c.namespaces, noise(r, 36), i, id%c.apps, noise(r, c.data)))))
			}
			for id := range c.objects {
				if id%c.keepOneIn != 0 {
					s.Delete("team-0", fmt.Sprint("widget-", id))
				}
			}
			heap := liveHeap() - before
			share := float64(s.Bytes()) / float64(heap)
			t.Logf("counted %d of %d bytes: %.2f", s.Bytes(), heap, share)
			if share < 0.85 || share > 1.15 {
				t.Error("want 0.85 to 1.15")
			}
			runtime.KeepAlive(p)
		})
	}
}

func TestSmallWatchesHoldNoCompressor(t *testing.T) {
	const watches = 300
	before := liveHeap()
	packers, entries := make([]*Packer, watches), make([]*Entry, watches)
	for i := range packers {
		packers[i] = jsonPacker(Options{Kind: widgetKind})
		entries[i] = pack(t, packers[i], rawObject(t, full))
	}
	if each := (liveHeap() - before) / watches; each > 2048 {
		t.Errorf("a watch of one small object holds %d bytes", each)
	}
	runtime.KeepAlive(packers)
	runtime.KeepAlive(entries)
}
