package cli

import (
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/internal/suggest"
)

// tlsFlags apply to every TLS listener. Their names and values are those of the Kubernetes components.
type tlsFlags struct {
	versionName string
	suiteNames  []string

	// suites is set by parse.
	suites []uint16
}

var tlsVersions = map[string]uint16{"VersionTLS12": tls.VersionTLS12, "VersionTLS13": tls.VersionTLS13}

var tls13Suites = []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}

func (f *tlsFlags) add(cmd *cobra.Command) {
	f.versionName = "VersionTLS12"
	command.AddChoice(cmd, &f.versionName, "tls-min-version", "", "minimum TLS `version` of every TLS listener", "VersionTLS12", "VersionTLS13")
	cmd.Flags().StringSliceVar(&f.suiteNames, "tls-cipher-suites", nil, "IANA `names` of the cipher suites allowed with TLS 1.2 (default: Go's)")
}

// config returns new settings for a listener, which has to add its certificate.
func (f *tlsFlags) config() *tls.Config {
	return &tls.Config{MinVersion: tlsVersions[f.versionName], CipherSuites: f.suites}
}

func (f *tlsFlags) parse() error {
	for _, name := range f.suiteNames {
		id, err := cipherSuite(name)
		if err != nil {
			return fmt.Errorf("--tls-cipher-suites: %w", err)
		}
		f.suites = append(f.suites, id)
	}
	// Go always enables every TLS 1.3 suite. A list with only some of them asks for a limit that would not hold.
	listed := func(id uint16) bool { return slices.Contains(f.suites, id) }
	for _, id := range tls13Suites {
		if !listed(id) && slices.ContainsFunc(tls13Suites, listed) {
			return fmt.Errorf("--tls-cipher-suites: %s cannot be turned off; list all three TLS 1.3 suites or none", tls.CipherSuiteName(id))
		}
	}
	return nil
}

func cipherSuite(name string) (uint16, error) {
	if slices.ContainsFunc(tls.InsecureCipherSuites(), func(s *tls.CipherSuite) bool { return s.Name == name }) {
		return 0, fmt.Errorf("%s is insecure", name)
	}
	var known []string
	for _, suite := range tls.CipherSuites() {
		// Kubernetes also accepts the ChaCha20 suites without their suffix.
		if suite.Name == name || suite.Name == name+"_SHA256" {
			return suite.ID, nil
		}
		known = append(known, suite.Name)
	}
	return 0, fmt.Errorf("unknown suite %q; %s", name, suggest.Hint(name, known))
}
