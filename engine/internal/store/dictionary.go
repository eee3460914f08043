package store

import (
	"bytes"
	"fmt"
	"sync"
	"weak"

	"github.com/klauspost/compress/zstd"
)

const (
	maxDictionary = 32 << 10
	// window is how far back a match may reach. It sets the size of a compressor.
	window = 128 << 10
	// dictionaryID is the same for all, since each entry points to its own.
	dictionaryID = 1
)

// dictionary is the JSON of one object, which other objects of its kind mostly repeat. Because it is one object, it
// costs no more than an unpacked entry would, even when only one entry still uses it.
type dictionary struct{ content []byte }

// fixedDictionary is for Secrets, so that a Secret's data is never kept after its deletion and never affects another
// Secret's packed size. It is also for a watch's first few objects.
var fixedDictionary = &dictionary{[]byte(`"annotations":{"kubernetes.io/service-account.name":"` +
	`"labels":{"app.kubernetes.io/name":"","app.kubernetes.io/managed-by":"` +
	`"data":{"ca.crt":"","tls.crt":"","tls.key":""},"immutable":true,"type":"Opaque"}` +
	`{"kind":"Secret","apiVersion":"v1","metadata":{"name":"","namespace":"","uid":"","resourceVersion":"` +
	`","creationTimestamp":"20Z","ownerReferences":[{"apiVersion":"/v1alpha1","kind":"","name":"","uid":"` +
	`","controller":true,"blockOwnerDeletion":true}]}}`)}

func newDictionary(object []byte) *dictionary {
	return &dictionary{bytes.Clone(object[:min(len(object), maxDictionary)])}
}

func (d *dictionary) size() int64 { return allocated(sizeOf[dictionary]()) + int64(cap(d.content)) }

// shared is the process's one compressor. It takes nearly a megabyte, which is too much to have one for each watch or
// core. It is held weakly, so an idle process frees it.
var shared struct {
	sync.Mutex
	compressor weak.Pointer[compressor]
}

type compressor struct {
	*zstd.Encoder
	loaded *dictionary
	out    bytes.Buffer
}

func (d *dictionary) compress(data []byte) ([]byte, error) {
	shared.Lock()
	defer shared.Unlock()
	c := shared.compressor.Value()
	if c == nil {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window),
			zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true))
		if err != nil {
			return nil, err
		}
		c = &compressor{Encoder: encoder}
		shared.compressor = weak.Make(c)
	}
	c.out.Reset()
	// The stream methods, unlike EncodeAll, use the state that changing the dictionary allocates.
	if c.loaded == d {
		c.Reset(&c.out)
	} else if err := c.ResetWithOptions(&c.out, zstd.WithEncoderDictRaw(dictionaryID, d.content)); err != nil {
		return nil, err
	}
	c.loaded = d
	if _, err := c.Write(data); err != nil {
		return nil, err
	}
	if err := c.Close(); err != nil {
		return nil, err
	}
	return bytes.Clone(c.out.Bytes()), nil
}

var decompressors sync.Pool

type decompressor struct {
	*zstd.Decoder
	loaded *dictionary
}

func (d *dictionary) decompress(body []byte, size int) ([]byte, error) {
	c, ok := decompressors.Get().(*decompressor)
	if !ok {
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		c = &decompressor{Decoder: decoder}
	}
	if c.loaded != d {
		if err := c.ResetWithOptions(nil, zstd.WithDecoderDictRaw(dictionaryID, d.content)); err != nil {
			return nil, err
		}
		c.loaded = d
	}
	// With 16 bytes to spare the decoder copies in whole words.
	data, err := c.DecodeAll(body, make([]byte, 0, size+16))
	if err != nil {
		return nil, fmt.Errorf("unpacking a cached object: %w", err)
	}
	decompressors.Put(c)
	return data, nil
}
