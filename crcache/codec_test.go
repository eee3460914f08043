package crcache

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// spiedBody remembers the buffer that it was unpacked into.
type spiedBody struct {
	corev1.Secret
	text   string
	buffer []byte
}

func (b *spiedBody) Unpack(dst []byte) ([]byte, error) {
	dst = append(dst, b.text...)
	b.buffer = dst
	return dst, nil
}

// This test is not parallel, because it reads a buffer that is back in the pool.
func TestDecodingLeavesNoPlaintextInThePool(t *testing.T) {
	body := &spiedBody{text: `{"stringData": {"password": "hunter2"}}`}
	var secret corev1.Secret
	if err := (codec{}).decodeInto(body, &secret); err != nil || secret.StringData["password"] != "hunter2" {
		t.Fatalf("got %v and %v, want the password", secret.StringData, err)
	}
	if bytes.Contains(body.buffer, []byte("hunter2")) {
		t.Errorf("the buffer still holds %s", body.buffer)
	}
}
