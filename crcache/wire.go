package crcache

import (
	"bytes"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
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

// The fields of every list's protobuf message.
const listMetadataField, listItemField protowire.Number = 1, 2

// openEnvelope returns the body of a reply. For protobuf it also returns the type, which the body lacks.
func openEnvelope(reply []byte) ([]byte, metav1.TypeMeta, error) {
	wrapped, isProtobuf := bytes.CutPrefix(reply, protobufMagic)
	if !isProtobuf {
		return bytes.TrimSpace(reply), metav1.TypeMeta{}, nil
	}
	var envelope runtime.Unknown
	err := envelope.Unmarshal(wrapped)
	return envelope.Raw, metav1.TypeMeta{APIVersion: envelope.APIVersion, Kind: envelope.Kind}, err
}

func readObject(body []byte) (*wireObject, error) {
	obj := &wireObject{Body: body}
	if isJSON(body) {
		return obj, utiljson.Unmarshal(body, &obj.PartialObjectMetadata)
	}
	return obj, obj.Unmarshal(body)
}

// readList returns the metadata of a list and the bodies of its items.
func readList(reply []byte) (page metav1.ListMeta, items [][]byte, err error) {
	body, _, err := openEnvelope(reply)
	if err != nil {
		return page, nil, err
	}
	if isJSON(body) {
		var list struct {
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		err = utiljson.Unmarshal(body, &list)
		for _, item := range list.Items {
			items = append(items, item)
		}
		return list.Metadata, items, err
	}
	for len(body) > 0 && err == nil {
		field, _, size := protowire.ConsumeField(body)
		if size < 0 {
			return page, nil, protowire.ParseError(size)
		}
		value, _ := protowire.ConsumeBytes(body[protowire.SizeTag(field):size])
		switch body = body[size:]; field {
		case listMetadataField:
			err = page.Unmarshal(value)
		case listItemField:
			// A copy, so that an object that is kept does not keep its page.
			items = append(items, bytes.Clone(value))
		}
	}
	return page, items, err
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
	if err == nil && !isStatus(typeMeta) {
		obj, err = readObject(body)
	}
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("decoding the server's reply: %w", err)
	case obj == nil || isStatus(obj.TypeMeta):
		return d.stock.Decode(reply, defaults, into)
	}
	return obj, defaults, nil
}

func isStatus(t metav1.TypeMeta) bool {
	return t.Kind == "Status" && (t.APIVersion == "v1" || t.APIVersion == "")
}
