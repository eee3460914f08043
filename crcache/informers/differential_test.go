package informers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// server serves one informer. Its lists come in pages of two.
type server struct {
	streams bool
	// watching receives a value for each watch that has started.
	watching chan struct{}

	mu      sync.Mutex
	version int
	objects map[string]*corev1.Secret
	events  *watch.RaceFreeFakeWatcher
}

func (s *server) IsWatchListSemanticsUnSupported() bool { return !s.streams }

func (s *server) List(_ context.Context, opts metav1.ListOptions) (*corev1.SecretList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &corev1.SecretList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if key >= opts.Continue && list.Continue == "" {
			if len(list.Items) == 2 && opts.Limit > 0 {
				list.Continue = key
			} else {
				list.Items = append(list.Items, *s.objects[key].DeepCopy())
			}
		}
	}
	return list, nil
}

func (s *server) Watch(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = watch.NewRaceFreeFake()
	if opts.SendInitialEvents != nil {
		for _, obj := range s.objects {
			s.events.Add(obj.DeepCopy())
		}
		s.events.Action(watch.Bookmark, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: strconv.Itoa(s.version), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
	}
	s.watching <- struct{}{}
	return s.events, nil
}

// change creates, updates or deletes a random object, or else updates the one that is named.
func (s *server) change(random *rand.Rand, name string, tell bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	obj := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: fmt.Sprint("ns", random.IntN(2)), Name: cmp.Or(name, fmt.Sprint("s", random.IntN(5))), UID: types.UID(strconv.Itoa(s.version)),
		ResourceVersion: strconv.Itoa(s.version), Labels: []map[string]string{nil, {}, {"team": "a"}, {"team": "b"}}[random.IntN(4)],
	}, Data: map[string][]byte{"key": make([]byte, []int{0, 300, 20_000}[random.IntN(3)])}}
	for at := range obj.Data["key"] {
		obj.Data["key"][at] = byte(random.Uint32())
	}
	key, event := obj.Namespace+"/"+obj.Name, watch.Added
	if old := s.objects[key]; old != nil {
		obj.UID, event = old.UID, watch.Modified
	}
	if s.objects[key] = obj; name == "" && event == watch.Modified && random.IntN(3) == 0 {
		event = watch.Deleted
		delete(s.objects, key)
	}
	if tell {
		s.events.Action(event, obj.DeepCopy())
	}
}

type event struct {
	What     string
	Old, New any
}

// history is what an operator could see: each key's events, and the results of reads after each round.
type history struct {
	Events map[string][]event
	Reads  []any
}

func byTeam(obj any) ([]string, error) {
	return slices.Collect(maps.Values(obj.(metav1.Object).GetLabels())), nil
}

func keyOf(obj any) string { return must(toolscache.DeletionHandlingMetaNamespaceKeyFunc(obj)) }

func sorted(items []any) []any {
	slices.SortFunc(items, func(a, b any) int { return cmp.Compare(keyOf(a), keyOf(b)) })
	return items
}

type constructor func(toolscache.ListerWatcher, apiruntime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// play sends a seed's events to an informer. In the second round the watch misses them, and expires.
func play(t *testing.T, newInformer constructor, seed uint64, transform toolscache.TransformFunc) history {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &server{streams: seed%2 == 0, watching: make(chan struct{}, 1), objects: map[string]*corev1.Secret{}}
	for range 10 {
		s.change(random, "", false)
	}
	informer := newInformer(toolscache.ToListWatcherWithWatchListSemantics(ListWatch(s), s), &corev1.Secret{}, 0,
		toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
	var mu sync.Mutex
	h, ends := history{Events: map[string][]event{}}, make(chan struct{}, 1)
	note := func(what string, old, obj any) {
		mu.Lock()
		defer mu.Unlock()
		h.Events[keyOf(obj)] = append(h.Events[keyOf(obj)], event{what, old, obj})
		if o, ok := obj.(metav1.Object); ok && old == nil && len(o.GetName()) > 3 {
			ends <- struct{}{}
		}
	}
	must(0, informer.SetTransform(transform))
	must(0, informer.AddIndexers(toolscache.Indexers{"team": byTeam}))
	must(informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(obj any, initial bool) { note(fmt.Sprint("add ", initial), nil, obj) },
		UpdateFunc: func(old, obj any) { note("update", old, obj) },
		DeleteFunc: func(obj any) { note("delete", nil, obj) },
	}))
	go informer.RunWithContext(t.Context())
	<-s.watching

	for round := range 3 {
		for range 40 {
			s.change(random, "", round != 1)
		}
		if round == 1 {
			s.events.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
			<-s.watching
		}
		s.change(random, fmt.Sprint("end", round), true)
		<-ends
		runtime.GC()
		x := informer.GetIndexer()
		item, exists, err := x.GetByKey("ns0/s1")
		_, noIndex := x.ByIndex("absent", "")
		probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"team": "b"}}}
		h.Reads = append(h.Reads, sorted(informer.GetStore().List()), sorted(must(x.ByIndex("team", "a"))), sorted(must(x.Index("team", probe))),
			sorted(must(x.ByIndex(toolscache.NamespaceIndex, "ns1"))), item, exists, err, noIndex.Error(), informer.SetTransform(nil) != nil)
	}
	return h
}

func newCache(t *testing.T, dir string) *Cache {
	c := must(New(Options{SpillDir: dir}))
	t.Cleanup(c.Close)
	return c
}

func TestRandomEventsGiveWhatClientGoGives(t *testing.T) {
	for name, transform := range map[string]toolscache.TransformFunc{
		"no transform": nil,
		"an edit": func(obj any) (any, error) {
			obj.(*corev1.Secret).Finalizers = []string{}
			return obj, nil
		},
		"another type": func(obj any) (any, error) {
			if secret, ok := obj.(*corev1.Secret); ok {
				return &metav1.PartialObjectMetadata{ObjectMeta: secret.ObjectMeta}, nil
			}
			return obj, nil
		},
	} {
		// The runs mostly wait for the Reflector's backoff, so they all start at once.
		var runs sync.WaitGroup
		for seed := range uint64(8) {
			c := newCache(t, t.TempDir())
			runs.Go(func() {
				got, want := play(t, c.NewInformer, seed, transform), play(t, toolscache.NewSharedIndexInformer, seed, transform)
				for key, events := range want.Events {
					if !reflect.DeepEqual(got.Events[key], events) {
						t.Errorf("%s, seed %d: the events of %s differ", name, seed, key)
					}
				}
				if len(got.Events) != len(want.Events) || !reflect.DeepEqual(got.Reads, want.Reads) {
					t.Errorf("%s, seed %d: the keys or the reads differ", name, seed)
				}
				if used, _ := c.spill.Usage(); used == 0 && name != "another type" {
					t.Errorf("%s, seed %d: nothing was on disk", name, seed)
				}
			})
		}
		defer runs.Wait()
	}
}

// startWithOne starts an informer on one Secret that is large enough to be on disk.
func startWithOne(t *testing.T, dir string) toolscache.SharedIndexInformer {
	data := make([]byte, 20_000)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string][]byte{"key": data}}
	s := &server{streams: true, version: 1, watching: make(chan struct{}, 1), objects: map[string]*corev1.Secret{"a": secret}}
	informer := newCache(t, dir).NewInformer(ListWatch(s), &corev1.Secret{}, time.Second, nil)
	go informer.RunWithContext(t.Context())
	toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	return informer
}

func TestARelistPacksOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	i := startWithOne(t, t.TempDir()).(*informer)
	held, listed := i.SharedIndexInformer.GetStore().List()[0], i.GetStore().List()[0].(*corev1.Secret).DeepCopy()
	if must(i.pack(listed)) != held {
		t.Error("an unchanged object was packed again")
	}
	if listed.Data["key"] = nil; must(i.pack(listed)) == held {
		t.Error("a change under the same version was lost")
	}
}

func TestAResyncGivesTheObjectThatIsInUse(t *testing.T) {
	t.Parallel()
	informer := startWithOne(t, t.TempDir())
	held, same := informer.GetStore().List()[0], make(chan bool, 100)
	runtime.GC()
	must(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(old, obj any) { same <- old == held && obj == held }}))
	if !<-same {
		t.Error("the object was decoded again")
	}
}

func TestADamagedFileIsNotAMissingObject(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	informer := startWithOne(t, dir)
	must(0, os.Truncate(must(filepath.Glob(filepath.Join(dir, "*")))[0], 0))
	if _, exists, err := informer.GetStore().GetByKey("a"); err == nil || !exists {
		t.Errorf("got %t and %v, want an object that exists and an error", exists, err)
	}
	defer func() {
		if recover() == nil {
			t.Error("List left the object out")
		}
	}()
	informer.GetStore().List()
}
