package children

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/engine"
)

// scanLifetime is how long one scan serves other parents.
const scanLifetime = time.Minute

// controlledObjects finds the objects that another controller left to a parent. They lack the labels that the watches
// select by, and the server cannot select by owner, so that takes a scan of the namespace. At startup every parent asks,
// so they share the scan.
type controlledObjects struct {
	mu    sync.Mutex
	scans map[engine.Query]*scan
}

type scan struct {
	mu           sync.Mutex
	began        time.Time
	byController map[types.UID][]cache.ObjectName
}

// find returns the names of the objects that the parent controlled a short while ago.
func (o *controlledObjects) find(ctx context.Context, p *Parent, query engine.Query) ([]cache.ObjectName, error) {
	s := o.scanFor(query)
	s.mu.Lock()
	defer s.mu.Unlock()
	// A creationTimestamp is rounded down to the second.
	if s.began.After(p.Object.GetCreationTimestamp().Add(time.Second)) {
		return s.byController[p.Object.GetUID()], nil
	}
	began, found := time.Now(), map[types.UID][]cache.ObjectName{}
	for meta, err := range p.m.client.ListMetadata(ctx, query) {
		if err != nil {
			return nil, err
		}
		if owner := metav1.GetControllerOfNoCopy(meta); owner != nil && p.m.isParentKindName(owner.Kind) {
			found[owner.UID] = append(found[owner.UID], cache.MetaObjectToName(meta))
		}
	}
	s.began, s.byController = began, found
	return found[p.Object.GetUID()], nil
}

func (o *controlledObjects) scanFor(query engine.Query) *scan {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.scans[query] == nil {
		if o.scans == nil {
			o.scans = map[engine.Query]*scan{}
		}
		o.scans[query] = &scan{}
		time.AfterFunc(scanLifetime, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			delete(o.scans, query)
		})
	}
	return o.scans[query]
}
