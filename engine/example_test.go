package engine_test

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// A handler reads its config in its factory, so a spec can be checked with no cluster.
func ExampleRegistry_Check() {
	var registry engine.Registry
	registry.Register("report", func(s engine.Setup) (engine.Handler, error) {
		var config struct {
			Key string `json:"key"`
		}
		if err := s.DecodeConfig(&config); err != nil {
			return nil, err
		}
		return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
			var obj struct {
				Data map[string]string `json:"data"`
			}
			err := s.Client.Get(ctx, s.Ref(key), &obj)
			if apierrors.IsNotFound(err) {
				return engine.Result{}, nil
			} else if err != nil {
				return engine.Result{}, err
			}
			s.Log.Info("changed", "object", key, "value", obj.Data[config.Key])
			return engine.Result{}, nil
		}), nil
	})

	spec, err := watchconfig.Parse([]byte(`apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: settings, apiVersion: v1, kind: ConfigMap, labelSelector: app, handlers: [report]}
handlers:
  - name: report
    config: {kye: colour}
`))
	if err == nil {
		err = registry.Check(spec)
	}
	fmt.Println(err)
	// Output: line 7: handlers[0].config.kye: unknown field; did you mean "key"?
}
