package webhook

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

var shipped = policy{hosts: []string{"hooks.system.svc", "127.0.0.1"}, caLife: 10 * year, certLife: year, overlap: 5 * time.Minute}

func step(t *testing.T, p policy, m certData, now time.Time, propagated bool) (certData, time.Time) {
	t.Helper()
	next, again, err := p.next(m, now, propagated)
	cluster.Must(t, err)
	serving := next.pair(servingCert, servingKey)
	if serving == nil || !next.trusts(serving, now) || !p.covers(serving.Leaf) || !again.After(now) {
		t.Fatalf("at %s the certificate is unusable, or the next look (%s) is not ahead", now, again)
	}
	return next, again
}

// A replica may lag one step behind the Secret, and so may the API server's bundle.
func TestNeighbouringStepsTrustEachOtherForDecades(t *testing.T) {
	now := time.Now()
	m, again := step(t, shipped, nil, now, false)
	signers := map[string]bool{}
	for end := now.Add(30 * year); now.Before(end); {
		if same, _ := step(t, shipped, m, now, false); !same.equal(m) {
			t.Fatalf("at %s a second replica changes the Secret again", now)
		}
		if len(m.authorities()) > 1 {
			again = now.Add(shipped.overlap)
		}
		now = again
		last := m
		m, again = step(t, shipped, last, now, true)
		if m.equal(last) || !m.trusts(last.pair(servingCert, servingKey), now) || !last.trusts(m.pair(servingCert, servingKey), now) {
			t.Fatalf("at %s nothing was due, or there is a gap in trust", now)
		}
		signers[string(m[signingKey])] = true
	}
	if len(signers) != 5 || len(m.authorities()) != 1 {
		t.Errorf("%d CAs signed and %d are still trusted, want 5 and 1", len(signers), len(m.authorities()))
	}
}

func TestDamageIsRepaired(t *testing.T) {
	now := time.Now()
	good, _ := step(t, shipped, nil, now, false)
	other, _ := step(t, shipped, nil, now, false)
	for key := range good {
		for _, value := range [][]byte{nil, []byte("rubbish"), other[key]} {
			m := maps.Clone(good)
			m[key], m["note"] = value, []byte("kept")
			if next, _ := step(t, shipped, m, now, false); string(next["note"]) != "kept" {
				t.Errorf("repairing %s lost another key", key)
			}
		}
	}
	if next, _ := step(t, shipped, good, now.Add(11*year), false); len(next.authorities()) != 1 {
		t.Error("an expired CA stayed trusted")
	}
}

func TestReplicasWithDifferentHostsOrClocksAgree(t *testing.T) {
	now, newer := time.Now(), shipped
	newer.hosts = []string{"other.system.svc"}
	first, _ := step(t, shipped, nil, now, false)
	second, _ := step(t, newer, first, now, false)
	third, _ := step(t, shipped, second, now.Add(-3*time.Hour), false)
	if !third.equal(second) || !bytes.Equal(first[trustedCAs], third[trustedCAs]) {
		t.Error("they undo each other's work")
	}
}

// foreign is shaped like the Secret of a controller-runtime operator, with an RSA CA in PKCS #1.
func foreign(t *testing.T) certData {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	cluster.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "their-ca"}, DNSNames: []string{"their-ca"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment | x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(10 * year),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	cluster.Must(t, err)
	ca, err := x509.ParseCertificate(der)
	cluster.Must(t, err)
	m := certData{
		trustedCAs: encodeCerts(ca),
		signingKey: pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	}
	_, err = shipped.issue(m, &tls.Certificate{Leaf: ca, PrivateKey: key}, shipped.hosts, time.Now())
	cluster.Must(t, err)
	return m
}

func TestForeignCARenewsTheCertificate(t *testing.T) {
	theirs := foreign(t)
	next, _ := step(t, shipped, theirs, time.Now().Add(300*24*time.Hour), true)
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(next)), func(k string) bool { return bytes.Equal(next[k], theirs[k]) })
	if !slices.Equal(changed, []string{servingCert, servingKey}) {
		t.Errorf("%v changed, want only the certificate and its key", changed)
	}
}
