// Command operator gives each ServiceAccount that asks for it a Secret with a random password. It is an ordinary
// controller-runtime operator but for one line.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/watchwright/watchwright/crcache"
)

func main() {
	dir := flag.String("spill-dir", "", "a directory for cached objects; without one, they stay in memory")
	metrics := flag.String("metrics-address", "127.0.0.1:8080", "where to serve metrics")
	syncTimeout := flag.Duration("cache-sync-timeout", 2*time.Minute, "how long the first list may take")
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		NewCache:   crcache.New(crcache.Options{SpillDir: *dir}),
		Metrics:    server.Options{BindAddress: *metrics},
		Controller: config.Controller{CacheSyncTimeout: *syncTimeout},
	})
	if err != nil {
		log.Fatal(err)
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.ServiceAccount{}).Owns(&corev1.Secret{}).Complete(reconciler{mgr.GetClient()})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var account corev1.ServiceAccount
	if err := r.Get(ctx, req.NamespacedName, &account); err != nil || account.Annotations["example.com/password"] != "true" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	secret := &corev1.Secret{ObjectMeta: ctrl.ObjectMeta{Namespace: account.Namespace, Name: account.Name + "-password"}}
	if err := r.Get(ctx, client.ObjectKeyFromObject(secret), secret); err == nil || client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	secret.StringData = map[string]string{"password": rand.Text()}
	if err := ctrl.SetControllerReference(&account, secret, r.Scheme()); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreAlreadyExists(r.Create(ctx, secret))
}
