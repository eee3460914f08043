package cluster

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Patience is how long a test waits for something that should take a moment.
const Patience = time.Minute

// Main is the body of a TestMain. It starts a control plane, stores it in c, calls each setup, runs the tests
// and exits.
//
//	var c *cluster.Cluster
//
//	func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{}) }
func Main(m *testing.M, c **Cluster, opts Options, setup ...func(context.Context, *Cluster) error) {
	// Parallel tests here mostly wait, so the number of cores is too low a limit. The command line still wins.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	run := func(ctx context.Context) (code int, err error) {
		if *c, err = Start(ctx, opts); err != nil {
			return 1, err
		}
		defer (*c).Stop()
		for _, f := range setup {
			if err := f(ctx, *c); err != nil {
				return 1, err
			}
		}
		return m.Run(), nil
	}
	code, err := run(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Namespace makes a new namespace, named after the test. It stays until the cluster stops.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	prefix := notInName.ReplaceAllString(strings.ToLower(t.Name()), "-")
	ns, err := c.Kube.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix[:min(len(prefix), 30)] + "-"}}, metav1.CreateOptions{})
	Must(t, err)
	return ns.Name
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually calls check until it returns nil. After [Patience] it fails the test with the last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Must(t, Poll(context.Background(), Patience, check))
}

// Consistently fails the test if check returns an error at any time during the period.
func Consistently(t testing.TB, period time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		Must(t, check())
	}
	Must(t, check())
}

// Poll calls check until it returns nil. After the limit, or when ctx ends, it returns the last error.
func Poll(ctx context.Context, limit time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %s", limit))
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(pause):
		}
	}
}

// EndWith kills the process when the test ends, and shows the end of its log if the test failed.
func (p *Process) EndWith(t testing.TB) {
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("log of %s:\n%s", p.cmd.Path, p.Tail(60))
		}
	})
}
