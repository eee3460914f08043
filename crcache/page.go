package crcache

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// The fields of every list's protobuf message.
const listMetadataField, listItemField protowire.Number = 1, 2

var errNotAList = errors.New("the reply is not a list")

// readPage visits the body of each item of a list as it arrives, and returns the list's metadata. The server's limit
// counts objects, so a page can be larger than all of the operator's memory.
func readPage(reply io.Reader, visit func(body []byte) error) (page metav1.ListMeta, err error) {
	in := bufio.NewReader(reply)
	read := readJSONPage
	if start, _ := in.Peek(len(protobufMagic)); bytes.Equal(start, protobufMagic) {
		read = readProtobufPage
	}
	if err := read(in, &page, visit); err != nil {
		return page, err
	}
	_, err = io.Copy(io.Discard, in) // The connection is then used again.
	return page, err
}

func readProtobufPage(in *bufio.Reader, page *metav1.ListMeta, visit func([]byte) error) (err error) {
	var field protowire.Number
	left := len(protobufMagic)
	for field != envelopeBodyField {
		if _, err = in.Discard(left); err == nil {
			field, left, err = readFieldStart(in, math.MaxInt32)
		}
		if err != nil {
			return err
		}
	}
	for left > 0 {
		field, size, err := readFieldStart(in, left)
		if err != nil {
			return err
		}
		left -= protowire.SizeTag(field) + protowire.SizeBytes(size)
		value := make([]byte, size)
		switch _, err = io.ReadFull(in, value); {
		case err == nil && field == listMetadataField:
			err = page.Unmarshal(value)
		case err == nil && field == listItemField:
			err = visit(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readFieldStart reads up to the value of a field that has a size, as all of an envelope's and a list's do.
func readFieldStart(in *bufio.Reader, maxSize int) (protowire.Number, int, error) {
	tag, err := binary.ReadUvarint(in)
	if err != nil {
		return 0, 0, err
	}
	field, wireType := protowire.DecodeTag(tag)
	size, err := binary.ReadUvarint(in)
	if err == nil && (wireType != protowire.BytesType || size > uint64(maxSize)) {
		err = errNotAList
	}
	return field, int(size), err
}

func readJSONPage(reply *bufio.Reader, page *metav1.ListMeta, visit func([]byte) error) error {
	in := jsontext.NewDecoder(reply, lenient...)
	if _, err := in.ReadToken(); err != nil {
		return err
	} else if in.StackDepth() == 0 {
		return errNotAList
	}
	for in.PeekKind() != '}' {
		token, err := in.ReadToken()
		if err != nil {
			return err
		}
		var value jsontext.Value
		if name := token.String(); name == "items" && in.PeekKind() == '[' {
			err = readJSONItems(in, visit)
		} else if value, err = in.ReadValue(); err == nil && name == "metadata" {
			err = utiljson.Unmarshal(value, page)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readJSONItems(in *jsontext.Decoder, visit func([]byte) error) error {
	_, err := in.ReadToken()
	for err == nil && in.PeekKind() != ']' {
		var item jsontext.Value
		if item, err = in.ReadValue(); err == nil {
			err = visit(item.Clone())
		}
	}
	if err == nil {
		_, err = in.ReadToken()
	}
	return err
}
