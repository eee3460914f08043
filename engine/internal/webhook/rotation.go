package webhook

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// The Secret's keys. They are those of most operators' certificate Secrets, so one can be taken over.
const (
	trustedCAs  = "ca.crt" // what the API server is to trust; the first one signs
	signingKey  = "ca.key"
	servingCert = "tls.crt"
	servingKey  = "tls.key"
)

// certData is the Secret's data.
type certData map[string][]byte

func (m certData) equal(other certData) bool { return maps.EqualFunc(m, other, bytes.Equal) }

// policy decides what the Secret should hold. It keeps no state, so any replica can take the next step.
//
// A certificate is renewed when two thirds of its life are over. A CA is replaced in three steps, an
// overlap apart: trust the new one too, serve a certificate that it signed, stop trusting the old one.
type policy struct {
	hosts                     []string
	caLife, certLife, overlap time.Duration
}

// next returns m after the step that is due, if one is, and the time at which to ask again. propagated says
// that m has been in the Secret and in every caBundle for the overlap.
func (p policy) next(m certData, now time.Time, propagated bool) (certData, time.Time, error) {
	next := certData{}
	maps.Copy(next, m)

	ca := next.pair(trustedCAs, signingKey)
	if ca == nil || !ca.Leaf.IsCA || !now.Before(renewal(ca.Leaf)) {
		var err error
		if ca, err = p.addCA(next, now); err != nil {
			return nil, time.Time{}, err
		}
		propagated = false
	}

	serving := next.pair(servingCert, servingKey)
	hosts, reissue := p.hosts, false
	switch {
	case serving == nil || !next.trusts(serving, now):
		reissue = true
	case !p.covers(serving.Leaf):
		// Keeping the names that it has stops replicas with different hosts from undoing each other.
		hosts, reissue = append(names(serving.Leaf), hosts...), true
	case serving.Leaf.CheckSignatureFrom(ca.Leaf) != nil:
		reissue = propagated
	case !now.Before(renewal(serving.Leaf)):
		reissue = true
	case propagated && len(next.authorities()) > 1:
		next[trustedCAs] = encodeCerts(ca.Leaf)
	}
	if reissue {
		var err error
		if serving, err = p.issue(next, ca, hosts, now); err != nil {
			return nil, time.Time{}, err
		}
	}

	again := renewal(serving.Leaf)
	if !again.After(now) { // It is waiting for the new CA to be trusted.
		again = serving.Leaf.NotAfter
	}
	return next, earliest(again, renewal(ca.Leaf)), nil
}

// addCA makes a new CA the signer. The others stay trusted.
func (p policy) addCA(m certData, now time.Time) (*tls.Certificate, error) {
	old := slices.DeleteFunc(m.authorities(), func(c *x509.Certificate) bool { return now.After(c.NotAfter) })
	ca, keyPEM, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprintf("watchwright-ca@%d", now.Unix())},
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil, now, p.caLife)
	if err != nil {
		return nil, fmt.Errorf("making a CA: %w", err)
	}
	m[trustedCAs], m[signingKey] = append(encodeCerts(ca.Leaf), encodeCerts(old...)...), keyPEM
	return ca, nil
}

func (p policy) issue(m certData, ca *tls.Certificate, hosts []string, now time.Time) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "watchwright"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, keyPEM, err := sign(template, ca, now, min(p.certLife, ca.Leaf.NotAfter.Sub(now)))
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate: %w", err)
	}
	// Without this check a CA that cannot vouch for these hosts would have us issue for ever.
	if !m.trusts(cert, now) {
		return nil, fmt.Errorf("the CA in %s cannot sign for %v: remove %s to get a new one", trustedCAs, hosts, signingKey)
	}
	m[servingCert], m[servingKey] = encodeCerts(cert.Leaf), keyPEM
	return cert, nil
}

func (p policy) covers(c *x509.Certificate) bool {
	return !slices.ContainsFunc(p.hosts, func(host string) bool { return c.VerifyHostname(host) != nil })
}

// sign gives the template a new key and a lifetime. With no parent it signs itself.
func sign(template *x509.Certificate, parent *tls.Certificate, now time.Time, life time.Duration) (*tls.Certificate, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	// Other clocks may be behind ours.
	template.NotBefore, template.NotAfter = now.Add(-min(time.Hour, life/10)), now.Add(life)
	issuer, issuerKey := template, crypto.PrivateKey(key)
	if parent != nil {
		issuer, issuerKey = parent.Leaf, parent.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	return cert, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), nil
}

// pair returns nil unless the two entries are a certificate and its key.
func (m certData) pair(cert, key string) *tls.Certificate {
	pair, err := tls.X509KeyPair(m[cert], m[key])
	if err != nil {
		return nil
	}
	return &pair
}

func (m certData) authorities() []*x509.Certificate {
	cas, _ := certutil.ParseCertsPEM(m[trustedCAs]) // What cannot be read is not trusted.
	return cas
}

// trusts reports whether an API server that was given m's CAs would accept cert.
func (m certData) trusts(cert *tls.Certificate, now time.Time) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m[trustedCAs])
	// A certificate that a replica with a faster clock has just made is not a broken one.
	if now.Before(cert.Leaf.NotBefore) {
		now = cert.Leaf.NotBefore
	}
	_, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	return err == nil
}

func renewal(c *x509.Certificate) time.Time {
	return c.NotAfter.Add(-c.NotAfter.Sub(c.NotBefore) / 3)
}

func names(c *x509.Certificate) []string {
	all := slices.Clone(c.DNSNames)
	for _, ip := range c.IPAddresses {
		all = append(all, ip.String())
	}
	return all
}

func encodeCerts(certs ...*x509.Certificate) []byte {
	out, _ := certutil.EncodeCertificates(certs...) // It writes to memory, which cannot fail.
	return out
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
