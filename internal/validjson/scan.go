// Package validjson reads JSON that is known to be valid, such as a cached object, without checking it again. That
// makes it several times quicker to pass over what the reader does not want. Invalid JSON gives an unspecified result,
// but no panic.
package validjson

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math/bits"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/watchwright/watchwright/internal/cache/shortstrings"
)

// Members yields the names and values of an object as they were written, and nothing for any other value.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		c := cursor{data: object}
		if !c.open('{') {
			return
		}
		for c.more() {
			if name := c.name(); !yield(name, c.value()) {
				return
			}
		}
	}
}

// Elements yields the elements of an array as they were written, and nothing for any other value.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := cursor{data: array}
		if !c.open('[') {
			return
		}
		for c.more() {
			if !yield(c.value()) {
				return
			}
		}
	}
}

// Unquote returns the content of a string, which may be a part of value. It returns nil for any other value.
func Unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value) {
		return value[1 : len(value)-1]
	}
	out, _ := jsontext.AppendUnquote(nil, value) // It fails only on invalid UTF-8, which it replaces.
	return out
}

// cursor is a place in a document.
type cursor struct {
	data []byte
	at   int

	strings shortstrings.Allocator
}

// peek skips white space and separators, and returns the next byte, or 0 at the end.
func (c *cursor) peek() byte {
	for ; c.at < len(c.data); c.at++ {
		if b := c.data[c.at]; b > ' ' && b != ',' && b != ':' {
			return b
		}
	}
	return 0
}

// open enters an object or array, if one comes next.
func (c *cursor) open(bracket byte) bool {
	if c.peek() != bracket {
		return false
	}
	c.at++
	return true
}

// more reports whether the current object or array goes on. If not, it leaves it.
func (c *cursor) more() bool {
	switch c.peek() {
	case '}', ']':
		c.at++
		return false
	case 0:
		return false
	}
	return true
}

// name takes the name of a member, which more has found.
func (c *cursor) name() []byte {
	start := c.at
	c.at = stringEnd(c.data, start)
	return c.data[start:c.at]
}

// content takes the string that peek or more has found, and returns what [Unquote] would. Most strings are short and
// plain ASCII, and one look at eight bytes at a time finds both that and their end.
func (c *cursor) content() []byte {
	const ones, highBits, short = 0x0101010101010101, 0x8080808080808080, 64
	data, start := c.data, c.at+1
	for at := start; at < start+short && at+8 <= len(data); at += 8 {
		word := binary.LittleEndian.Uint64(data[at:])
		// The lowest bit that is set marks the first quote, backslash or byte that is not ASCII.
		marks := (word | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) & highBits
		if marks == 0 {
			continue
		}
		if at += bits.TrailingZeros64(marks) / 8; data[at] == '"' {
			c.at = at + 1
			return data[start:at]
		}
		break
	}
	return Unquote(c.name())
}

// text is content as a string of its own.
func (c *cursor) text() string { return c.strings.String(c.content()) }

// value takes the value that comes next.
func (c *cursor) value() []byte {
	kind := c.peek()
	data, start := c.data, c.at
	at := min(start+1, len(data))
	switch kind {
	case '"':
		at = stringEnd(data, start)
	case '{', '[':
		for depth := 1; depth > 0 && at < len(data); {
			switch data[at] {
			case '"':
				at = stringEnd(data, at)
				continue
			case '{', '[':
				depth++
			case '}', ']':
				depth--
			}
			at++
		}
	default:
		for at < len(data) && data[at] > ' ' && data[at] != ',' && data[at] != '}' && data[at] != ']' {
			at++
		}
	}
	c.at = at
	return data[start:at]
}

// stringEnd returns the place after the string that starts at data[start].
func stringEnd(data []byte, start int) int {
	for at := start + 1; ; {
		n := bytes.IndexByte(data[at:], '"')
		if n < 0 {
			return len(data)
		}
		at += n + 1
		backslashes := 0
		for at-2-backslashes > start && data[at-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at
		}
	}
}
