package children

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/watchwright/watchwright/engine"
)

// scanLifetime is how long one scan serves other parents.
const scanLifetime = time.Minute

// controlledObjects maps the UID of each parent to the objects of one kind that it controls.
type controlledObjects map[types.UID][]cache.ObjectName

// findControlled returns the names of the objects that the parent controlled a short while ago. Those that another controller has
// left lack the labels that the watches select by, and the server cannot select by owner, so that takes a scan of the namespace.
func (p *Parent) findControlled(ctx context.Context, query engine.Query) ([]cache.ObjectName, error) {
	created := p.Object.GetCreationTimestamp().Add(time.Second) // It is rounded down to the second.
	found, err := p.m.controlled.Since(query, created, scanLifetime, func() (controlledObjects, error) {
		found := controlledObjects{}
		for meta, err := range p.m.client.ListMetadata(ctx, query) {
			if err != nil {
				return nil, err
			}
			if owner := metav1.GetControllerOfNoCopy(meta); owner != nil && p.m.isParentKindName(owner.Kind) {
				found[owner.UID] = append(found[owner.UID], cache.MetaObjectToName(meta))
			}
		}
		return found, nil
	})
	return found[p.Object.GetUID()], err
}
