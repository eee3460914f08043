package reconcile

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
)

// CurveCert returns a ZeroMQ certificate with a new random key pair. All brokers of a job must hold the
// same one, so store it once and never replace it.
func CurveCert(name string) ([]byte, error) {
	// ZeroMQ's format has no escapes.
	if strings.ContainsFunc(name, func(r rune) bool { return r == '"' || unicode.IsControl(r) }) {
		return nil, fmt.Errorf("flux: %q cannot name a certificate: it has a quote or a control character", name)
	}
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("flux: generating a key: %w", err)
	}
	const format = `metadata
    name = "%s"
curve
    public-key = "%s"
    secret-key = "%s"
`
	return fmt.Appendf(nil, format, name, z85(key.PublicKey().Bytes()), z85(key.Bytes())), nil
}

const z85Digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

// z85 encodes data, whose length is a multiple of four, by ZeroMQ's RFC 32.
func z85(data []byte) []byte {
	out := make([]byte, len(data)/4*5)
	for group := range len(data) / 4 {
		n := binary.BigEndian.Uint32(data[group*4:])
		for i := 4; i >= 0; i-- {
			out[group*5+i] = z85Digits[n%85]
			n /= 85
		}
	}
	return out
}
