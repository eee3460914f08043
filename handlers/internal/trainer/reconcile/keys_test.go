package reconcile

import (
	"crypto/ecdh"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestCurveCertHoldsANewKeyPair(t *testing.T) {
	// The example of ZeroMQ's RFC 32.
	if got := string(z85([]byte{0x86, 0x4F, 0xD2, 0x6F, 0xB5, 0x59, 0xF7, 0x5B})); got != "HelloWorld" {
		t.Fatalf("z85 gave %q", got)
	}
	layout := regexp.MustCompile(`^metadata\n    name = "train"\ncurve\n    public-key = "(.{40})"\n    secret-key = "(.{40})"\n$`)
	seen := map[string]bool{}
	for range 10 {
		cert, err := curveCert("train")
		keys := layout.FindStringSubmatch(string(cert))
		if err != nil || keys == nil || seen[keys[2]] {
			t.Fatalf("got %q, %v, want a certificate not seen before", cert, err)
		}
		seen[keys[2]] = true
		var secret []byte
		for group := range slices.Chunk([]byte(keys[2]), 5) {
			var n int64
			for _, digit := range group {
				n = n*85 + int64(strings.IndexByte(z85Digits, digit))
			}
			secret = append(secret, big.NewInt(n).FillBytes(make([]byte, 4))...)
		}
		key, err := ecdh.X25519().NewPrivateKey(secret)
		if err != nil || string(z85(key.PublicKey().Bytes())) != keys[1] {
			t.Fatalf("the public key is not the secret key's: %v", err)
		}
	}
}
