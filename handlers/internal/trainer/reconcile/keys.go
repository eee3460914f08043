package reconcile

import (
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

// newSSHSecret returns an MPI job's Secret with a new key pair, of the type that Trainer generates.
func newSSHSecret(job *api.TrainJob) (*corev1.Secret, error) {
	key, err := ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generating an SSH key: %w", err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encoding an SSH key: %w", err)
	}
	sshKey, err := ssh.NewPublicKey(&key.PublicKey)
	if err != nil {
		return nil, fmt.Errorf("encoding an SSH public key: %w", err)
	}
	return render.SSHSecret(job, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), ssh.MarshalAuthorizedKey(sshKey)), nil
}

func newFluxSecret(job *api.TrainJob) (*corev1.Secret, error) {
	certificate, err := curveCert(job.Name)
	return render.FluxSecret(job, certificate), err
}

// curveCert returns a ZeroMQ certificate with a new random key pair. All brokers of a job share it.
// The format has no escapes, and a TrainJob's name needs none.
func curveCert(name string) ([]byte, error) {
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
