package webhook

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
)

// Dir serves tls.crt and tls.key from a directory.
//
// It reads them whenever it is asked. Handshakes are rare, as the API server keeps its connections, and
// unlike a file watch this holds however the files are replaced.
type Dir struct {
	path string
	log  *slog.Logger

	mu              sync.Mutex
	certPEM, keyPEM []byte
	good            *tls.Certificate
	lastProblem     string
}

// NewDir needs the directory to exist. The files may come later.
func NewDir(path string, log *slog.Logger) (*Dir, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("certificate directory: %w", err)
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("certificate directory: %s is not a directory", path)
	}
	return &Dir{path: path, log: log}, nil
}

// Certificate returns the pair on disk or, while that is broken or half written, the last good one.
func (d *Dir) Certificate() (*tls.Certificate, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.load()
	switch {
	case err == nil:
		d.lastProblem = ""
	case d.good == nil:
		return nil, fmt.Errorf("no certificate in %s: %w", d.path, err)
	case err.Error() != d.lastProblem:
		d.lastProblem = err.Error()
		d.log.Warn("keeping the last good webhook certificate", "dir", d.path, "error", err)
	}
	return d.good, nil
}

func (d *Dir) load() error {
	certPEM, certErr := os.ReadFile(filepath.Join(d.path, servingCert))
	keyPEM, keyErr := os.ReadFile(filepath.Join(d.path, servingKey))
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	if d.good != nil && bytes.Equal(certPEM, d.certPEM) && bytes.Equal(keyPEM, d.keyPEM) {
		return nil
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	d.certPEM, d.keyPEM, d.good = certPEM, keyPEM, &pair
	d.log.Info("loaded the webhook certificate", "dir", d.path, "expires", pair.Leaf.NotAfter)
	return nil
}
