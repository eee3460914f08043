package rawjson

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// framer splits a watch into events. Finding an event's end takes a pass over it, so the same pass takes it apart. A
// frame is the object's whole document, its other parts, frameMark and the event's type, divided by NULs, which JSON
// never holds.
type framer struct{ runtime.Framer }

// frameMark is random, so that no reply from a server can be taken for a frame, which is not validated again.
var frameMark = []byte("\x00" + rand.Text())

func (framer) NewFrameReader(body io.ReadCloser) io.ReadCloser {
	r := &frameReader{Closer: body, body: errorKeeper{Reader: body}}
	r.tokens = jsontext.NewDecoder(&r.body, lenient...)
	return r
}

type frameReader struct {
	io.Closer
	body   errorKeeper
	tokens *jsontext.Decoder
	rest   []byte // what of the current frame did not fit the caller's buffer
}

// Read returns one frame, or a part of it and io.ErrShortBuffer.
func (r *frameReader) Read(p []byte) (int, error) {
	frame := r.rest
	if frame == nil {
		var err error
		if frame, err = r.next(p[:0:len(p)]); err != nil {
			return 0, r.explain(err)
		}
	}
	n := copy(p, frame)
	if n < len(frame) {
		r.rest = frame[n:]
		return n, io.ErrShortBuffer
	}
	r.rest = nil
	return n, nil
}

func (r *frameReader) next(frame []byte) ([]byte, error) {
	if r.tokens.PeekKind() != '{' {
		_, err := r.tokens.ReadValue()
		return nil, cmp.Or(err, errNotObject)
	}
	var eventType []byte
	var doc document
	t := trimmer{copier: copier{r.tokens, frame}}
	err := each(r.tokens, func() error {
		name, err := r.tokens.ReadValue()
		if err != nil {
			return err
		}
		switch string(unquote(name)) {
		case "object":
			t.out = t.out[:0]
			doc, err = t.document()
		case "type":
			eventType, err = r.tokens.ReadValue()
			eventType = bytes.Clone(eventType)
		default:
			err = t.skip()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	frame = t.out
	for _, part := range doc[:partWhole] {
		frame = append(append(frame, 0), part...)
	}
	return append(append(append(frame, frameMark...), 0), eventType...), nil
}

// readFrame returns the document in a frame, less its type. It reports false for plain JSON.
func readFrame(frame []byte) (doc document, ok bool) {
	if frame, ok = bytes.CutSuffix(frame, frameMark); !ok {
		return doc, false
	}
	doc[partWhole], frame, _ = bytes.Cut(frame, []byte{0})
	for part := range partWhole {
		doc[part], frame, _ = bytes.Cut(frame, []byte{0})
	}
	return doc, true
}

// explain undoes the tokenizer's wrapping, because client-go tells a closed connection from a
// broken stream by comparing errors with ==.
func (r *frameReader) explain(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return io.ErrUnexpectedEOF
	case r.body.err != nil && errors.Is(err, r.body.err):
		return r.body.err
	default:
		return redact(err)
	}
}

// errorKeeper remembers its reader's last error.
type errorKeeper struct {
	io.Reader
	err error
}

func (k *errorKeeper) Read(p []byte) (n int, err error) {
	n, k.err = k.Reader.Read(p)
	return n, k.err
}

// eventSerializer decodes the frames of a frameReader.
type eventSerializer struct{ runtime.Serializer }

func (eventSerializer) Decode(frame []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	event, ok := into.(*metav1.WatchEvent)
	if !ok {
		return nil, nil, fmt.Errorf("cannot decode a watch event into a %T", into)
	}
	// client-go decodes the object, which copies it, before it reads the next frame.
	end := bytes.LastIndexByte(frame, 0)
	event.Type, event.Object.Raw = string(unquote(frame[end+1:])), frame[:end]
	return event, nil, nil
}
