package store

import (
	"encoding/binary"
	"slices"
	"sync"
	"unsafe"

	"github.com/klauspost/compress/huff0"
)

// An entry's body is a [delta]: its steps and then its literals, each as a run of blocks that ends with a zero. A block
// is its size, the size that Huffman coding leaves of it or zero if it is not coded, and then its bytes.
//
// The window that the delta applies to holds the header and text of each of the entry's bases, oldest first, and then
// the entry's own header. So the name, UID, owner and labels are stored once.

const (
	maxBlock = 64 << 10
	// Decoding a Huffman table takes as long as unpacking a whole Pod, so a block is coded only if it gets this much
	// smaller. No block under minCoded is likely to.
	minSaving, minCoded = 64, 256
	// baseStride is how densely the bases are indexed. A copy that is found late is extended backwards.
	baseStride = 2
)

// codec is the scratch space for packing or unpacking one object.
type codec struct {
	differ
	huffman huff0.Scratch
	body    []byte
	// sealed is a body on its way to or from a [Spill].
	sealed []byte
	// base is the entry whose text ends at window[baseEnd]. Siblings tend to come together, and then share that work.
	base    *Entry
	baseEnd int
	indexed bool
}

var codecs = sync.Pool{New: func() any { return new(codec) }}

// load makes the window end with base's text.
func (c *codec) load(base *Entry) {
	if base != c.base {
		if base == nil {
			c.window = c.window[:0]
		} else {
			c.load(base.base)
			c.unpack(base, bytesOf(base.body)) // A base is never spilled.
		}
		c.base, c.baseEnd, c.indexed = base, len(c.window), false
	}
	c.window = c.window[:c.baseEnd]
}

// bytesOf shares the memory of a string, so the result must only be read.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// stringOf shares the memory of a slice, which must not change while the result is in use.
func stringOf(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// text returns an entry's text, which is valid until the codec's next use. It fails only with [ErrBodyLost].
func (c *codec) text(e *Entry) (_ []byte, err error) {
	body := bytesOf(e.body)
	if e.base == notPacked {
		return body, nil
	}
	if on := e.spilled(); on != nil {
		if body, err = on.read(c); err != nil {
			return nil, err
		}
	}
	c.load(e.base)
	return c.unpack(e, body), nil
}

// unpack appends an entry to a window that ends with its base, and returns its text.
func (c *codec) unpack(e *Entry, body []byte) []byte {
	c.window = e.appendHeader(c.window)
	start := len(c.window)
	c.steps, body = c.readBlocks(c.steps[:0], body)
	c.literals, _ = c.readBlocks(c.literals[:0], body)
	c.window = c.apply(c.window)
	return c.window[start:]
}

// pack returns the body that e would have with this text and base. It is valid until the codec's next use.
func (c *codec) pack(e, base *Entry, text []byte) []byte {
	c.load(base)
	if !c.indexed {
		c.shared.reset(c.baseEnd)
		c.shared.add(c.window, 0, c.baseEnd, baseStride)
		c.indexed = true
	}
	c.window = e.appendHeader(c.window)
	start := len(c.window)
	c.window = append(c.window, text...)
	d := c.diff(c.baseEnd, start)
	c.body = c.appendBlocks(c.appendBlocks(c.body[:0], d.steps), d.literals)
	return c.body
}

// literalBody holds a text as it is, which is the quickest to unpack.
func literalBody(text []byte) string { return string(append(appendPlainBlock([]byte{0}, text), 0)) }

func appendPlainBlock(body, block []byte) []byte {
	if len(block) == 0 {
		return body
	}
	return append(append(binary.AppendUvarint(body, uint64(len(block))), 0), block...)
}

func (c *codec) appendBlocks(body, data []byte) []byte {
	for block := range slices.Chunk(data, maxBlock) {
		if coded, ok := c.code(block); ok {
			body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(len(block))), uint64(len(coded)))
			body = append(body, coded...)
		} else {
			body = appendPlainBlock(body, block)
		}
	}
	return append(body, 0)
}

func (c *codec) code(block []byte) ([]byte, bool) {
	if len(block) < minCoded {
		return nil, false
	}
	c.huffman.Reuse = huff0.ReusePolicyNone
	coded, _, err := huff0.Compress4X(block, &c.huffman) // An error says that coding does not pay.
	return coded, err == nil && len(coded)+minSaving <= len(block)
}

func (c *codec) readBlocks(data, body []byte) (_, rest []byte) {
	for {
		var size, codedSize uint64
		if size, body = cutUvarint(body); size == 0 {
			return data, body
		}
		if codedSize, body = cutUvarint(body); codedSize == 0 {
			data, body = append(data, body[:size]...), body[size:]
			continue
		}
		data = slices.Grow(data, int(size))
		end := len(data) + int(size)
		table, coded, err := huff0.ReadTable(body[:codedSize], &c.huffman)
		if err == nil {
			_, err = table.Decoder().Decompress4X(data[len(data):len(data):end], coded)
		}
		if err != nil {
			panic("a cached object is corrupt: " + err.Error()) // Only this process wrote it.
		}
		data, body = data[:end], body[codedSize:]
	}
}
