package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// defaultName is the image that the manifests in deploy/ name.
const defaultName = "watchwright:dev"

// parseName accepts no defaults for a push, which would otherwise go to Docker Hub or overwrite "latest".
func parseName(image string, toRegistry bool) (name.Tag, error) {
	if strings.Contains(image, "@") {
		return name.Tag{}, fmt.Errorf("the image name %q must have a tag, not a digest", image)
	}
	if toRegistry {
		tag, err := name.NewTag(image, name.StrictValidation)
		if err != nil {
			return tag, fmt.Errorf("a push needs IMAGE=REGISTRY/REPOSITORY:TAG, not %q: %w", image, err)
		}
		return tag, nil
	}
	tag, err := name.NewTag(cmp.Or(image, defaultName))
	if err != nil {
		return tag, fmt.Errorf("the image name %q: %w", image, err)
	}
	return tag, nil
}

// push uses the credentials that "docker login" or "podman login" stored.
func push(ctx context.Context, tag name.Tag, index v1.ImageIndex) error {
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	return nil
}

// writeArchive writes a tar file of an OCI image layout. A failure leaves an earlier archive as it was.
func writeArchive(path string, tag name.Tag, index v1.ImageIndex) error {
	files, err := layoutFiles(tag, index)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	out, err := os.CreateTemp(filepath.Dir(path), ".image-*")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	if err := errors.Join(writeTar(out, files, time.Unix(0, 0)), out.Chmod(0o644), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), path)
}

func layoutFiles(tag name.Tag, index v1.ImageIndex) (map[string]file, error) {
	dir, err := os.MkdirTemp("", "watchwright-layout-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	written, err := layout.Write(dir, empty.Index)
	if err != nil {
		return nil, err
	}
	// containerd imports the image under this name, and the kubelet asks for Docker Hub as docker.io.
	fullName := tag.Name()
	if tag.RegistryStr() == name.DefaultRegistry {
		fullName = strings.TrimPrefix(fullName, "index.")
	}
	if err := written.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name":          fullName,
		"org.opencontainers.image.ref.name": tag.TagStr(),
	})); err != nil {
		return nil, err
	}
	files, tree := map[string]file{}, os.DirFS(dir)
	return files, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, path)
		files[path] = file{0o644, data}
		return err
	})
}
