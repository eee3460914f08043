package webhook

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestDirFollowsAVolumeAndKeepsTheLastGoodPair(t *testing.T) {
	path := t.TempDir()
	if _, err := NewDir(filepath.Join(path, "missing"), slog.Default()); err == nil {
		t.Error("a missing directory was accepted")
	}
	var log bytes.Buffer
	dir, err := NewDir(path, slog.New(slog.NewTextHandler(&log, nil)))
	cluster.Must(t, err)
	if _, err := dir.Certificate(); err == nil || !strings.Contains(err.Error(), "tls.crt") {
		t.Errorf("with no files: %v", err)
	}
	serves := func(want cluster.Certificate) {
		t.Helper()
		got, err := dir.Certificate()
		cluster.Must(t, err)
		if !bytes.Equal(encodeCerts(got.Leaf), want.CA) {
			t.Errorf("it does not serve the certificate from %s", want.Dir)
		}
	}

	// As the kubelet does it.
	for _, name := range []string{servingCert, servingKey} {
		cluster.Must(t, os.Symlink("..data/"+name, filepath.Join(path, name)))
	}
	var cert cluster.Certificate
	for _, version := range []string{"..1", "..2"} {
		cert, err = cluster.NewCertificate(filepath.Join(path, version))
		cluster.Must(t, err)
		cluster.Must(t, os.Symlink(version, filepath.Join(path, "..next")))
		cluster.Must(t, os.Rename(filepath.Join(path, "..next"), filepath.Join(path, "..data")))
		serves(cert)
	}

	cluster.Must(t, os.Rename(filepath.Join(path, "..1", servingKey), cert.KeyFile))
	serves(cert)
	serves(cert)
	if n := strings.Count(log.String(), "keeping the last good"); n != 1 {
		t.Errorf("the wrong key was logged %d times:\n%s", n, &log)
	}
}
