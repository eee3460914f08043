package informers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestPagesFollowTheSizeOfObjectsAndAnExpiryIsReported(t *testing.T) {
	t.Parallel()
	sizes := []int{500_000, 10}
	var limits []int64
	source := &toolscache.ListWatch{ListWithContextFunc: func(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		page := len(limits)
		if limits = append(limits, opts.Limit); page >= len(sizes) {
			return nil, apierrors.NewResourceExpired("too old")
		}
		secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(page)}, Data: map[string][]byte{"key": make([]byte, sizes[page])}}
		return &corev1.SecretList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: []corev1.Secret{secret}}, nil
	}}
	informer := newCache(t, "").NewInformer(toolscache.ToListWatcherWithWatchListSemantics(source, &server{}), &corev1.Secret{}, 0, nil)
	ctx, stop := context.WithCancelCause(t.Context())
	must(0, informer.SetWatchErrorHandler(func(_ *toolscache.Reflector, err error) { stop(err) }))
	informer.RunWithContext(ctx)

	if err := context.Cause(ctx); !errors.Is(err, errPagesExpired) || apierrors.IsResourceExpired(err) {
		t.Errorf("got %v, want an error that client-go logs", err)
	}
	if want := []int64{10, 4, 100}; !slices.Equal(limits, want) {
		t.Errorf("the limits are %v, want %v", limits, want)
	}
}
