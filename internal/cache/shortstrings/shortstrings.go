// Package shortstrings lets a decoder put several short strings in one allocation. Most of an object's strings are
// short, and allocating each is a large part of decoding it.
package shortstrings

import "strings"

// A string that is kept, such as a queued name, keeps its whole block alive. So blocks are small.
const blockSize, longest = 128, 48

// Allocator must not be copied after its first use. The zero value is ready.
type Allocator struct{ block strings.Builder }

// String returns a copy of text.
func (a *Allocator) String(text []byte) string {
	if len(text) > longest || len(text) <= 1 {
		return string(text)
	}
	if a.block.Cap()-a.block.Len() < len(text) {
		a.block.Reset()
		a.block.Grow(blockSize)
	}
	start := a.block.Len()
	a.block.Write(text)
	return a.block.String()[start:]
}
