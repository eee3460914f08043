package crcache

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/crcache/internal/pinned/validjson"
)

// This file takes the server's replies apart into bodies. It decodes only their metadata.

// wireObject is an object as the server sent it, with only its metadata decoded.
type wireObject struct {
	metav1.PartialObjectMetadata
	Body []byte `json:"-"`
}

// DeepCopyObject implements runtime.Object. Nothing changes a body, so the copy shares it.
func (o *wireObject) DeepCopyObject() runtime.Object { return &wireObject{*o.DeepCopy(), o.Body} }

// Unpack implements encoded.
func (o *wireObject) Unpack(dst []byte) ([]byte, error) { return append(dst, o.Body...), nil }

// protobufMagic starts the envelope of every protobuf reply.
var protobufMagic = []byte("k8s\x00")

// The fields of an envelope.
const envelopeTypeField, envelopeBodyField protowire.Number = 1, 2

// openEnvelope returns the body of a reply, without the copy that runtime.Unknown would make. For protobuf it also returns
// the type, which the body lacks.
func openEnvelope(reply []byte) (body []byte, typeMeta runtime.TypeMeta, err error) {
	rest, isProtobuf := bytes.CutPrefix(reply, protobufMagic)
	if !isProtobuf {
		return bytes.TrimSpace(reply), typeMeta, nil
	}
	for len(rest) > 0 && err == nil {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return nil, typeMeta, protowire.ParseError(size)
		}
		value, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(field):size])
		switch rest = rest[size:]; field {
		case envelopeTypeField:
			err = typeMeta.Unmarshal(value)
		case envelopeBodyField:
			body = value
		}
	}
	return body, typeMeta, err
}

// lenient accepts the JSON that client-go accepts.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

func readObject(body []byte) (*wireObject, error) {
	obj := &wireObject{Body: body}
	switch {
	case !isJSON(body):
		return obj, obj.Unmarshal(body)
	case !jsontext.Value(body).IsValid(lenient...):
		return nil, errors.New("malformed JSON")
	}
	return obj, validjson.Unmarshal(body, &obj.PartialObjectMetadata)
}

// bodySerializer makes client-go return each object of a reply or a watch as a *wireObject.
type bodySerializer struct{ runtime.NegotiatedSerializer }

func (bodySerializer) DecoderToVersion(stock runtime.Decoder, _ runtime.GroupVersioner) runtime.Decoder {
	return bodyDecoder{stock}
}

// bodyDecoder leaves a Status, which is how the server reports an error, to the stock decoder.
type bodyDecoder struct{ stock runtime.Decoder }

func (d bodyDecoder) Decode(reply []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	body, typeMeta, err := openEnvelope(reply)
	var obj *wireObject
	if err == nil && !isStatus(typeMeta.APIVersion, typeMeta.Kind) {
		obj, err = readObject(body)
	}
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("decoding the server's reply: %w", err)
	case obj == nil || isStatus(obj.APIVersion, obj.Kind):
		return d.stock.Decode(reply, defaults, into)
	}
	return obj, defaults, nil
}

func isStatus(apiVersion, kind string) bool {
	return kind == "Status" && (apiVersion == "v1" || apiVersion == "")
}
