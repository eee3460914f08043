package cache

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
)

func TestOnlyAPoolsLimitCountsBodiesOnDisk(t *testing.T) {
	const limit = 100_000
	for name, c := range map[string]struct {
		maxBytes, poolBytes int64
		over                bool
	}{"maxBytes": {limit, 0, false}, "the pool's limit": {0, limit, true}} {
		for _, listing := range []bool{false, true} {
			spill, err := store.OpenSpill(t.TempDir(), 0, slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			random := rand.NewChaCha8([32]byte{})
			packer := store.NewPacker(schema.GroupVersionKind{}, func(runtime.Object) (rawjson.Header, []byte, error) {
				text := make([]byte, 20_000)
				_, err := random.Read(text)
				return rawjson.Header{Name: strconv.FormatUint(random.Uint64(), 10)}, text, err
			})
			packer.SpillTo(spill, c.maxBytes)
			i := (&Pool{Limits: Limits{Bytes: c.poolBytes}}).newInformer(Scope{MaxBytes: c.maxBytes})
			into := i.store
			if listing {
				i.reflectors[""] = &reflector{informer: i}
				i.reflectors[""].beginListing()
				into = i.reflectors[""].listing
			}
			for range 8 {
				entry, err := packer.Pack(nil)
				if err != nil {
					t.Fatal(err)
				}
				into.Put(entry)
			}
			s := &session{end: func(error) {}}
			if i.checkBudget(s); s.overflowed != c.over {
				t.Errorf("%s, listing %t: over budget is %t", name, listing, s.overflowed)
			}
		}
	}
}
