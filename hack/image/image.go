package main

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// buildIndex compiles the program for each architecture, and returns an index of their images.
func buildIndex(ctx context.Context, src source, architectures []string) (v1.ImageIndex, error) {
	license, err := os.ReadFile(filepath.Join(src.root, "LICENSE"))
	if err != nil {
		return nil, err
	}
	var index v1.ImageIndex = empty.Index
	for _, arch := range architectures {
		program, err := src.compile(ctx, arch)
		if err != nil {
			return nil, err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		image, err := newImage(src, platform, map[string]file{
			"LICENSE":                           {0o644, license},
			"etc/ssl/certs/ca-certificates.crt": {0o644, rootCertificates()},
			"usr/local/bin/watchwright":         {0o755, program},
		})
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

func newImage(src source, platform *v1.Platform, files map[string]file) (v1.Image, error) {
	var content bytes.Buffer
	if err := writeTar(&content, files, src.committed); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(6), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: src.committed}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"watchwright"},
			Env:        []string{"PATH=/usr/local/bin"},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title":    "Watchwright",
				"org.opencontainers.image.licenses": "Apache-2.0",
				"org.opencontainers.image.version":  src.version,
				"org.opencontainers.image.revision": src.revision,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: created, CreatedBy: "make image"}})
}

// rootCertificates returns Mozilla's roots, as go.mod pins them, so that they do not depend on this machine.
func rootCertificates() []byte {
	var all []byte
	for root := range bundle.Roots() {
		// A PEM file cannot carry a constraint, such as a date after which the root is distrusted.
		if root.Constraint == nil {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return all
}

type file struct {
	mode int64
	data []byte
}

// writeTar writes files and their directories in sorted order, owned by root and with one modification time.
func writeTar(w io.Writer, files map[string]file, modified time.Time) error {
	headers := map[string]*tar.Header{}
	for name, f := range files {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: f.mode, Size: int64(len(f.data)), ModTime: modified}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755, ModTime: modified}
		}
	}
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := archive.WriteHeader(headers[name]); err != nil {
			return err
		}
		if _, err := archive.Write(files[name].data); err != nil {
			return err
		}
	}
	return archive.Close()
}
