package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// framer splits a watch into events. Finding an event's end takes a pass over it, so the same pass
// takes it apart: a frame is the object's JSON, a NUL, and the event's type.
type framer struct{ runtime.Framer }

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
	open, err := r.tokens.ReadToken()
	if err != nil {
		return nil, err
	}
	if open.Kind() != '{' {
		return nil, errors.New("a watch event is not a JSON object")
	}
	var eventType string
	for {
		token, err := r.tokens.ReadToken()
		if err != nil {
			return nil, err
		}
		if token.Kind() == '}' {
			return append(append(frame, 0), eventType...), nil
		}
		name := token.String()
		value, err := r.tokens.ReadValue()
		if err != nil {
			return nil, err
		}
		switch name {
		case "type":
			eventType = string(unquote(value))
		case "object":
			frame = append(frame[:0], value...)
		}
	}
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
	object, eventType, _ := bytes.Cut(frame, []byte{0})
	event.Type, event.Object.Raw = string(eventType), object
	return event, nil, nil
}
