package reconcile

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// envSourcesTimeout keeps a warning from making admission time out.
const envSourcesTimeout = 2 * time.Second

// shadowedEnv warns of each variable from envFrom that a policy or a gate hides. An object that cannot be read, or does
// not exist yet, gives no warning.
func (c *childClient) shadowedEnv(ctx context.Context, sources []*render.EnvSource) []string {
	ctx, cancel := context.WithTimeout(ctx, envSourcesTimeout)
	defer cancel()
	warnings := sets.New[string]()
	for _, source := range sources {
		var object struct {
			Data map[string]string `json:"data"`
		}
		if c.client.Get(ctx, c.ref(source.Kind, source.Name), &object) != nil {
			continue
		}
		for _, shadow := range source.Shadows {
			// Comparing a Secret's value would tell the job's author whether a guess was right.
			value, set := object.Data[shadow.Key]
			if set && (source.Kind == api.SecretKind || shadow.Value == nil || value != *shadow.Value) {
				warnings.Insert(shadow.Warning)
			}
		}
	}
	return sets.List(warnings)
}
