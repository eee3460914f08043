// Command embed runs the engine with a handler of its own, which notes on a ConfigMap how many keys it has.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchwright/watchwright/engine"
)

func newCounter(s engine.Setup) (engine.Handler, error) {
	return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
		var cm corev1.ConfigMap
		if err := s.Client.Get(ctx, s.Ref(key), &cm); apierrors.IsNotFound(err) {
			return engine.Result{}, nil
		} else if err != nil || cm.Annotations["example.com/keys"] == strconv.Itoa(len(cm.Data)) {
			return engine.Result{}, err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/keys":"%d"}}}`, len(cm.Data))
		return engine.Result{}, s.Client.Patch(ctx, s.Ref(key), types.MergePatchType, patch, engine.WriteOptions{})
	}), nil
}

func run(spec string) error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	var registry engine.Registry
	registry.Register("count", newCounter)
	e, err := engine.New(engine.Options{Config: config, Registry: &registry, SpecFile: spec})
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return e.Run(ctx)
}

func main() {
	spec := flag.String("spec", "examples/embed/spec.yaml", "the watch spec")
	flag.Parse()
	if err := run(*spec); err != nil {
		log.Fatal(err)
	}
}
