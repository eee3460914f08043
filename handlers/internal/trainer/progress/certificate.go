package progress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/engine"
)

// RefreshInterval is how long a Certificate uses what it has read. A rotation overlaps for much longer.
const RefreshInterval = time.Minute

// Certificate reads the server's key pair and its CA from a Secret. It is safe for concurrent use.
type Certificate struct {
	Client *engine.Client
	Secret engine.Ref

	mu     sync.Mutex
	pair   *tls.Certificate
	ca     string
	err    error
	readAt time.Time
}

// Get returns the key pair, and the CA in PEM. If the Secret can no longer be read, it returns the last good ones.
func (c *Certificate) Get(ctx context.Context) (pair *tls.Certificate, ca string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if age := time.Since(c.readAt); age >= RefreshInterval || c.pair == nil && age >= time.Second {
		c.err, c.readAt = c.read(ctx), time.Now()
	}
	if c.pair == nil {
		return nil, "", fmt.Errorf("reading the status server's certificate from %s: %w", c.Secret, c.err)
	}
	return c.pair, c.ca, nil
}

func (c *Certificate) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxDelay)
	defer cancel()
	var secret corev1.Secret
	if err := c.Client.Get(ctx, c.Secret, &secret, engine.Live()); err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	if len(secret.Data["ca.crt"]) == 0 {
		return errors.New(`it has no key "ca.crt"`)
	}
	c.pair, c.ca = &pair, string(secret.Data["ca.crt"])
	return nil
}
