package object

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// Shard is one of Count parts into which namespaces are divided. The zero value holds all of them.
type Shard struct {
	Index, Count int
}

// Whole reports whether there is only this shard.
func (s Shard) Whole() bool { return s.Count <= 1 }

// Has reports whether a namespace belongs to the shard. Shard 0 has the cluster scope.
//
// Processes of different releases run side by side in a rollout, so the hash must never change.
func (s Shard) Has(namespace string) bool {
	if s.Whole() {
		return true
	}
	if namespace == "" {
		return s.Index == 0
	}
	sum := sha256.Sum256([]byte(namespace))
	return binary.BigEndian.Uint64(sum[:])%uint64(s.Count) == uint64(s.Index)
}

// Validate checks that the index is one of the count.
func (s Shard) Validate() error {
	if s != (Shard{}) && (s.Index < 0 || s.Index >= s.Count) {
		return fmt.Errorf("shard %d/%d: the index must be at least 0 and less than the count", s.Index, s.Count)
	}
	return nil
}

// String returns "I/N", and nothing for the whole.
func (s Shard) String() string {
	if s.Whole() {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}
