package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
)

const (
	year = 365 * 24 * time.Hour

	// The API server learns of a caBundle through a watch of its own, and cannot be asked whether it has.
	propagation = time.Second

	firstRetry, lastRetry = 200 * time.Millisecond, 30 * time.Second
	reconcileTimeout      = 30 * time.Second
)

// Target is a webhook whose caBundle an [Issuer] maintains.
type Target struct {
	Mutating            bool
	Configuration, Name string
}

// Issuer keeps a CA and a serving certificate in one Secret, and the CA in each target's caBundle.
//
// Every replica runs one, with no leader. Each write names the version that it read, so of two that race
// one wins and the other adopts its work. At rest an Issuer only watches.
type Issuer struct {
	client *connection.Connection
	secret namedObject
	policy policy
	log    *slog.Logger
	wake   async.Signal

	// Only Run uses these.
	held    certData
	missing []Target

	mu      sync.Mutex
	targets []Target
	serving *tls.Certificate
	problem error
	// steady is the time since which the Secret has been unchanged and every caBundle correct. It is zero if they are not.
	steady   time.Time
	wasReady bool
}

// NewIssuer takes the Secret as namespace/name, and the DNS names and addresses to issue for.
func NewIssuer(cluster *connection.Connection, secretName string, hosts []string, log *slog.Logger) (*Issuer, error) {
	namespace, name, _ := strings.Cut(secretName, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, fmt.Errorf("certificate Secret %q: want namespace/name", secretName)
	}
	if len(hosts) == 0 {
		return nil, errors.New("a certificate needs at least one host, such as SERVICE.NAMESPACE.svc")
	}
	for _, host := range hosts {
		if net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(host)) > 0 {
			return nil, fmt.Errorf("certificate host %q: want a DNS name in lower case or an IP address", host)
		}
	}
	return &Issuer{
		client:  cluster,
		secret:  namedObject{kinds.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Secret"), Plural: "secrets", Namespaced: true}, namespace, name},
		policy:  policy{hosts: slices.Clone(hosts), caLife: 10 * year, certLife: year, overlap: 5 * time.Minute},
		log:     log.With("secret", secretName),
		wake:    async.NewSignal(),
		problem: fmt.Errorf("the Secret %s has not been read yet", secretName),
	}, nil
}

// SetTargets replaces the targets, before or during Run.
func (i *Issuer) SetTargets(targets []Target) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.Equal(targets, i.targets) {
		i.targets, i.steady = slices.Clone(targets), time.Time{}
		i.wake.Notify()
	}
}

// Certificate returns the certificate to serve.
func (i *Issuer) Certificate() (*tls.Certificate, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.serving == nil {
		return nil, i.problem
	}
	return i.serving, nil
}

// Trusted returns nil once the API server trusts the certificate, and from then on. A later failure with one
// configuration would affect all replicas alike, and must not take the other webhooks out of service.
func (i *Issuer) Trusted() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.wasReady:
		return nil
	case i.problem != nil:
		return i.problem
	case i.steady.IsZero() || time.Since(i.steady) < propagation:
		return errors.New("waiting for the API server to load the caBundle")
	}
	i.wasReady = len(i.targets) > 0
	return nil
}

// Run works until ctx ends. It retries whatever fails.
func (i *Issuer) Run(ctx context.Context) {
	watching := map[namedObject]func(){}
	defer i.setWatches(watching, nil)

	for delay := firstRetry; ; {
		i.mu.Lock()
		targets := i.targets
		i.mu.Unlock()
		wanted := []namedObject{i.secret}
		for _, t := range targets {
			wanted = append(wanted, t.configuration())
		}
		i.setWatches(watching, wanted)

		again, err := i.reconcile(ctx, targets)
		wait := time.Until(again)
		if err == nil {
			delay = firstRetry
		} else {
			wait, delay = delay, min(2*delay, lastRetry)
			if ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
				i.log.Error("cannot reconcile the webhook certificate", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-i.wake:
		case <-time.After(wait):
		}
	}
}

// setWatches starts and stops watches until exactly the wanted objects are watched.
func (i *Issuer) setWatches(watching map[namedObject]func(), wanted []namedObject) {
	for o, stop := range watching {
		if !slices.Contains(wanted, o) {
			stop()
			delete(watching, o)
		}
	}
	for _, o := range wanted {
		if watching[o] == nil {
			watching[o] = o.watch(i.client, i.wake, i.log)
		}
	}
}

// reconcile updates the Secret and the caBundles, and returns when it is next due.
func (i *Issuer) reconcile(ctx context.Context, targets []Target) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()

	// Read before the Secret, so that no bundle is ever overwritten with an older one.
	configurations, readErr := i.readConfigurations(ctx, targets)
	i.mu.Lock()
	propagated := readErr == nil && !i.steady.IsZero() && time.Since(i.steady) >= i.policy.overlap
	i.mu.Unlock()
	for _, c := range configurations {
		if patch, _ := c.repair(c.ours, i.held[trustedCAs]); patch != nil {
			propagated = false
		}
	}

	before := i.held
	again, err := i.reconcileSecret(ctx, propagated)
	patched := false
	if err == nil {
		patched, err = i.reconcileBundles(ctx, configurations)
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	i.serving, i.problem = i.held.pair(servingCert, servingKey), errors.Join(err, readErr)
	switch {
	case i.problem != nil || !slices.Equal(targets, i.targets):
		i.steady = time.Time{}
	case patched || i.steady.IsZero() || !before.equal(i.held):
		i.steady = time.Now()
	}
	if len(i.held.authorities()) > 1 { // A rotation is under way.
		again = earliest(again, i.steady.Add(i.policy.overlap))
	}
	return again, i.problem
}

// listing is a configuration, and the names in it that are ours.
type listing struct {
	configuration
	first Target
	ours  []string
}

func (l *listing) wrap(err error) error {
	return fmt.Errorf("caBundle of webhook %s in %s: %w", strings.Join(l.ours, ", "), l.first.Configuration, err)
}

// readConfigurations returns those that it could read. One that does not exist lists no webhook.
func (i *Issuer) readConfigurations(ctx context.Context, targets []Target) (map[namedObject]*listing, error) {
	all := map[namedObject]*listing{}
	for _, t := range targets {
		o := t.configuration()
		if all[o] == nil {
			all[o] = &listing{first: t}
		}
		all[o].ours = append(all[o].ours, t.Name)
	}
	var errs []error
	for o, l := range all {
		if err := o.get(ctx, i.client, &l.configuration); err != nil {
			errs = append(errs, l.wrap(err))
			delete(all, o)
		}
	}
	return all, errors.Join(errs...)
}

func (i *Issuer) reconcileSecret(ctx context.Context, propagated bool) (time.Time, error) {
	wrap := func(err error) error {
		return fmt.Errorf("certificate Secret %s/%s: %w", i.secret.Namespace, i.secret.Name, err)
	}
	var stored secret
	if err := i.secret.get(ctx, i.client, &stored); err != nil {
		return time.Time{}, wrap(err)
	}
	from := stored.Data
	if i.held != nil && len(from.authorities()) == 0 {
		// The Secret was deleted or emptied. Rotate away from what the replicas still serve.
		from = certData{trustedCAs: i.held[trustedCAs], servingCert: i.held[servingCert], servingKey: i.held[servingKey]}
	}
	next, again, err := i.policy.next(from, time.Now(), propagated && from.equal(i.held))
	if err != nil {
		return time.Time{}, wrap(err)
	}
	if !next.equal(stored.Data) {
		if err := (secret{stored.Metadata, next}).write(ctx, i.client, i.secret); err != nil {
			return time.Time{}, wrap(err)
		}
		i.log.Info("stored the webhook certificate", "authorities", len(next.authorities()),
			"expires", next.pair(servingCert, servingKey).Leaf.NotAfter)
	}
	i.held = next
	return again, nil
}

func (i *Issuer) reconcileBundles(ctx context.Context, configurations map[namedObject]*listing) (patched bool, err error) {
	var errs []error
	var missing []Target
	for o, l := range configurations {
		patch, absent := l.repair(l.ours, i.held[trustedCAs])
		for _, name := range absent {
			t := Target{l.first.Mutating, o.Name, name}
			if missing = append(missing, t); !slices.Contains(i.missing, t) {
				i.log.Warn("the webhook is not registered, so the API server does not call it", "webhook", name, "configuration", o.Name)
			}
		}
		if patch == nil {
			continue
		}
		patched = true
		if err := o.write(ctx, i.client, types.JSONPatchType, patch); err != nil {
			errs = append(errs, l.wrap(err))
		} else {
			i.log.Info("set the caBundle", "configuration", o.Name)
		}
	}
	i.missing = missing
	return patched, errors.Join(errs...)
}
