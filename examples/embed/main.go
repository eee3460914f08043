// Command embed is a controller with one handler, which annotates a ConfigMap with its number of keys.
package main

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/cli"
	"github.com/watchwright/watchwright/engine"
)

func newCounter(s engine.Setup) (engine.Handler, error) {
	return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
		var cm corev1.ConfigMap
		if err := s.Client.Get(ctx, s.Ref(key), &cm); errors.IsNotFound(err) {
			return engine.Result{}, nil
		} else if err != nil || cm.Annotations["example.com/keys"] == strconv.Itoa(len(cm.Data)) {
			return engine.Result{}, err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/keys":"%d"}}}`, len(cm.Data))
		return engine.Result{}, s.Client.Patch(ctx, s.Ref(key), types.MergePatchType, patch, engine.WriteOptions{})
	}), nil
}

func main() {
	var registry engine.Registry
	registry.Register("count", newCounter)
	cli.Main(&registry)
}
