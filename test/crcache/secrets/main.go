// Command secrets caches every Secret and hands each to an event handler, for the benchmark. It then prints how many there
// were, and waits to be measured.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	clientinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/watchwright/watchwright/crcache"
	"github.com/watchwright/watchwright/crcache/informers"
)

func main() {
	kubeconfig := flag.String("cluster", "", "the path of a kubeconfig")
	plain := flag.Bool("plain", false, "use an informer factory, and not controller-runtime")
	dir := flag.String("spill-dir", "", "add the line, with this directory")
	flag.Parse()
	logf.SetLogger(logr.Discard())
	ctx, config, start := context.Background(), must(clientcmd.BuildConfigFromFlags("", *kubeconfig)), withCache
	config.QPS = -1
	if *plain {
		start = withFactory
	}
	var seen atomic.Int64
	handler := must(start(ctx, config, *dir).AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { seen.Add(1) }}))
	toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced)
	fmt.Println("handled", seen.Load())
	select {}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func withCache(ctx context.Context, config *rest.Config, dir string) cache.Informer {
	newCache := cache.New
	if dir != "" {
		newCache = crcache.New(crcache.Options{SpillDir: dir})
	}
	c := must(newCache(config, cache.Options{}))
	go func() { must(0, c.Start(ctx)) }()
	return must(c.GetInformer(ctx, &corev1.Secret{}))
}

func withFactory(ctx context.Context, config *rest.Config, dir string) cache.Informer {
	client := must(kubernetes.NewForConfig(config))
	factory := clientinformers.NewSharedInformerFactory(client, 0)
	if dir != "" {
		must(0, informers.Use(must(informers.New(informers.Options{SpillDir: dir})), factory, &corev1.Secret{}, client.CoreV1().Secrets("")))
	}
	informer := factory.Core().V1().Secrets().Informer()
	factory.Start(ctx.Done())
	return informer
}
