//go:build node

package node

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

// Image is a container image for [Node.Import].
type Image struct {
	// Name is what a Pod asks for. It needs a tag other than "latest", or the kubelet tries to pull the image.
	Name       string
	Entrypoint []string
	// User is as in a Dockerfile. Default: root.
	User string
	// Env is added to a PATH of the usual directories.
	Env []string
	// Fill makes the image's files.
	Fill func(*Tree)
}

// These images are on the node from the start.
var (
	// Watchwright is what "make image" builds, under the name that the manifests in deploy/ use.
	Watchwright = Image{Name: "watchwright:dev"}
	// Busybox has a shell and the usual commands, and sleeps unless it is given one. It is also each Pod's sandbox.
	Busybox = Image{Name: "images.test/busybox:1", Entrypoint: []string{"sleep", "inf"}, Fill: (*Tree).Busybox}
)

// importAddress is where guest/init.sh takes image archives.
const importAddress = nodeAddress + ":5000"

// Import builds an image and loads it into the node's container runtime, unless one of that name is there already.
func (n *Node) Import(t testing.TB, image Image) {
	t.Helper()
	cluster.Must(t, n.importImage(t.Context(), image))
}

func (n *Node) importImage(ctx context.Context, image Image) error {
	if n.imported[image.Name] {
		return nil
	}
	archive, err := n.archive(ctx, image)
	if err == nil {
		err = send(ctx, archive)
	}
	if err != nil {
		return fmt.Errorf("importing the image %s: %w", image.Name, err)
	}
	n.imported[image.Name] = true
	return nil
}

func send(ctx context.Context, archive []byte) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", importAddress)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(Patience)); err != nil {
		return err
	}
	_, writeErr := conn.Write(archive)
	closeErr := conn.(*net.TCPConn).CloseWrite()
	reply, readErr := io.ReadAll(conn)
	if !strings.HasSuffix(string(reply), "imported\n") {
		return errors.Join(fmt.Errorf("the node replied %q", reply), writeErr, closeErr, readErr)
	}
	return nil
}

// archive returns an image in the format of "docker save". Its layer is not compressed, to spare the emulated CPU.
func (n *Node) archive(ctx context.Context, image Image) ([]byte, error) {
	if image.Name == Watchwright.Name {
		return os.ReadFile(imageArchive(n.runDir))
	}
	dir, err := fillTree(ctx, n.Dir, image.Fill)
	defer os.RemoveAll(dir)
	if err != nil {
		return nil, err
	}
	layer, err := tarOf(os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	type object = map[string]any
	config, configErr := json.Marshal(object{
		"os": "linux", "architecture": "amd64",
		"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
		"config": object{"Entrypoint": image.Entrypoint, "User": image.User, "Env": append([]string{"PATH=/usr/sbin:/usr/bin:/bin"}, image.Env...)},
	})
	manifest, manifestErr := json.Marshal([]object{{"Config": "config.json", "RepoTags": []string{image.Name}, "Layers": []string{"layer.tar"}}})
	if err := errors.Join(configErr, manifestErr); err != nil {
		return nil, err
	}
	return tarOf(fstest.MapFS{"layer.tar": {Data: layer}, "config.json": {Data: config}, "manifest.json": {Data: manifest}})
}

func tarOf(files fs.FS) ([]byte, error) {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	err := errors.Join(w.AddFS(files), w.Close())
	return data.Bytes(), err
}
