package store

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A delta is LZ77 over a window that starts with the text of an entry's bases. It is a list of steps, and the literals
// that they use. A step appends some literals to the window, and then a copy of earlier bytes:
//
//	uvarint  literals<<2 | how the distance is given
//	uvarint  length of the copy
//	varint   the distance, or its difference from the last one, if the step needs either
//
// The literals that are left after the last step end the text. Siblings line up with each other, so most of their
// steps repeat a distance and take two or three bytes.
type delta struct{ steps, literals []byte }

// The ways to give a distance.
const (
	lastDistance = iota
	distanceBeforeLast
	nearDistance
	newDistance
)

const (
	// minCopy is the shortest copy that is worth a step.
	minCopy = 4
	// longCopy is long enough not to look for a better one.
	longCopy = 32
	// maxNear is the largest difference between distances that fits in a byte.
	maxNear = 63
	// distanceSize is how many bytes a new distance usually takes.
	distanceSize = 2
	// word is how many bytes are loaded at once.
	word = 8
)

// apply appends the delta's text to the window.
func (d delta) apply(window []byte) []byte {
	var last, beforeLast int
	for steps := d.steps; len(steps) > 0; {
		var head, length, given uint64
		head, steps = cutUvarint(steps)
		length, steps = cutUvarint(steps)
		switch head & 3 {
		case distanceBeforeLast:
			last, beforeLast = beforeLast, last
		case nearDistance:
			given, steps = cutUvarint(steps)
			last += int(given) - maxNear
		case newDistance:
			given, steps = cutUvarint(steps)
			last, beforeLast = int(given), last
		}
		window, d.literals = append(window, d.literals[:head>>2]...), d.literals[head>>2:]
		// A copy may overlap its own output, which repeats it.
		for from, left := len(window)-last, int(length); left > 0; {
			n := min(left, len(window)-from)
			window, left = append(window, window[from:from+n]...), left-n
		}
	}
	return append(window, d.literals...)
}

func cutUvarint(data []byte) (uint64, []byte) {
	value, n := binary.Uvarint(data)
	return value, data[n:]
}

// differ makes deltas.
type differ struct {
	window []byte
	// shared indexes the bases, and is kept while they stay the same. own indexes the rest of the window.
	shared, own positions
	delta
	last, beforeLast int
}

// diff returns the delta of window[start:], which is valid until the next call. The bases end at sharedEnd.
func (d *differ) diff(sharedEnd, start int) delta {
	w := d.window
	d.own.reset(len(w) - sharedEnd)
	d.own.add(w, sharedEnd, start, 1)
	d.steps, d.literals, d.last, d.beforeLast = d.steps[:0], d.literals[:0], 0, 0

	for at := start; at+word <= len(w); {
		best := d.bestCopy(at)
		if best.gain <= 0 {
			at += 1 + (at-start)>>5 // Text that repeats nothing is searched less and less closely.
			continue
		}
		for best.length < longCopy && at+1+word <= len(w) {
			next := d.bestCopy(at + 1)
			if next.gain <= best.gain {
				break
			}
			at, best = at+1, next
		}
		for at > start && at > best.distance && w[at-1] == w[at-1-best.distance] {
			at, best.length = at-1, best.length+1
		}
		d.addStep(w[start:at], best)
		at += best.length
		start = at
	}
	d.literals = append(d.literals, w[start:]...)
	return d.delta
}

// candidate is a possible copy. gain is about how many bytes it saves.
type candidate struct{ distance, length, gain int }

func (d *differ) bestCopy(at int) (best candidate) {
	w := d.window
	text := binary.LittleEndian.Uint64(w[at:])
	starts := func(distance int) bool {
		return distance > 0 && distance <= at && binary.LittleEndian.Uint32(w[at-distance:]) == uint32(text)
	}
	if starts(d.last) {
		best = best.orBetter(w, at, d.last, 0)
	}
	if starts(d.beforeLast) {
		best = best.orBetter(w, at, d.beforeLast, 0)
	}
	own := d.own.slot(text)
	earlier := at - int(*own)
	*own = int32(at)
	if best.length >= longCopy {
		return best
	}
	if distance := at - int(*d.shared.slot(text)); starts(distance) {
		best = best.orBetter(w, at, distance, distanceSize)
	}
	if starts(earlier) {
		best = best.orBetter(w, at, earlier, distanceSize)
	}
	return best
}

// orBetter returns the copy from a distance that takes cost bytes to give, if that saves more than c does.
func (c candidate) orBetter(window []byte, at, distance, cost int) candidate {
	length := commonPrefix(window[at-distance:], window[at:])
	if gain := length - minCopy + 1 - cost; gain > c.gain {
		return candidate{distance, length, gain}
	}
	return c
}

func (d *differ) addStep(literals []byte, c candidate) {
	how, given := newDistance, c.distance
	switch difference := c.distance - d.last; {
	case difference == 0:
		how = lastDistance
	case c.distance == d.beforeLast:
		how, d.beforeLast = distanceBeforeLast, d.last
	case -maxNear <= difference && difference <= maxNear:
		how, given = nearDistance, difference+maxNear
	default:
		d.beforeLast = d.last
	}
	d.last = c.distance
	d.literals = append(d.literals, literals...)
	d.steps = binary.AppendUvarint(d.steps, uint64(len(literals)<<2|how))
	d.steps = binary.AppendUvarint(d.steps, uint64(c.length))
	if how >= nearDistance {
		d.steps = binary.AppendUvarint(d.steps, uint64(given))
	}
}

// commonPrefix needs a to be at least as long as b.
func commonPrefix(a, b []byte) (n int) {
	for ; n+word <= len(b); n += word {
		if x := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); x != 0 {
			return n + bits.TrailingZeros64(x)/8
		}
	}
	for n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// positions is a hash table from six bytes of text to a place where they may occur.
type positions struct {
	slots []int32
	shift int
}

// reset empties the table, and sizes it for a text.
func (p *positions) reset(textSize int) {
	size := min(max(bits.Len(uint(textSize))-1, 8), 15)
	p.slots, p.shift = slices.Grow(p.slots[:0], 1<<size)[:1<<size], 64-size
	clear(p.slots)
}

func (p *positions) slot(text uint64) *int32 {
	return &p.slots[(text<<16)*0x9E3779B185EBCA87>>(p.shift&63)]
}

func (p *positions) add(window []byte, from, to, stride int) {
	for at := from; at < to && at+word <= len(window); at += stride {
		*p.slot(binary.LittleEndian.Uint64(window[at:])) = int32(at)
	}
}
