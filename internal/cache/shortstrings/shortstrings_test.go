package shortstrings

import (
	"bytes"
	"testing"
)

func TestLaterStringsAndChangesToTheInputSpoilNone(t *testing.T) {
	var a Allocator
	var got, want []string
	for n := range 300 {
		text := bytes.Repeat([]byte{byte(n)}, n%(longest+10))
		got, want = append(got, a.String(text)), append(want, string(text))
		clear(text)
	}
	for n := range want {
		if got[n] != want[n] {
			t.Errorf("string %d is %q, want %q", n, got[n], want[n])
		}
	}
}
