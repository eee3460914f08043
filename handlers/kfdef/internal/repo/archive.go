package repo

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/watchwright/watchwright/handlers/internal/web"
)

const (
	maxNameBytes = 4096
	maxLinkHops  = 16
	// nodeBytes is the overhead counted for each file or folder, in addition to its name and content.
	nodeBytes = 128
)

// archive is a repo that is unpacked in memory, never to disk.
type archive struct {
	nodes map[string]node
	// top is the one folder that contains everything else, if there is one, as in GitHub's archives.
	top string
}

type node struct {
	dir  bool
	data []byte
	// link is the target, from the archive's root.
	link string
}

func (o *Opener) download(ctx context.Context, u *url.URL) (Repo, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	// Otherwise the transport may remove the archive's own gzip layer.
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := o.http.Do(req)
	if err != nil {
		return nil, web.WithoutURL(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	a, err := unpack(resp.Body, o.maxBytes)
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, fmt.Errorf("the archive is larger than maxArchiveSize, %d bytes, packed or unpacked", o.maxBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the tar.gz archive: %w", err)
	}
	return a, nil
}

func unpack(packed io.ReadCloser, limit int64) (*archive, error) {
	unzipped, err := gzip.NewReader(http.MaxBytesReader(nil, packed, limit))
	if err != nil {
		return nil, err
	}
	stream := http.MaxBytesReader(nil, unzipped, limit)
	entries := tar.NewReader(stream)
	a := &archive{nodes: map[string]node{".": {dir: true}}}
	for left := limit; ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		// A sparse file, or a deep name, takes more memory here than in the stream.
		if header.Size > left {
			return nil, &http.MaxBytesError{Limit: limit}
		}
		size, err := a.add(header, entries)
		if err != nil {
			return nil, fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
		left -= size
	}
	// The checksum is at the end, and a truncated archive would look like one with fewer objects.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return nil, err
	}
	a.findTop()
	return a, nil
}

// add stores an entry, and returns the memory that it takes.
func (a *archive) add(header *tar.Header, content io.Reader) (int64, error) {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return 0, nil
	}
	if len(header.Name)+len(header.Linkname) > maxNameBytes {
		return 0, errors.New("its name is too long")
	}
	name := path.Clean(header.Name)
	if !fs.ValidPath(name) {
		return 0, errors.New("it lies outside the archive")
	}
	var n node
	switch header.Typeflag {
	case tar.TypeDir:
		n.dir = true
	case tar.TypeReg, tar.TypeGNUSparse:
		n.data = make([]byte, header.Size)
		if _, err := io.ReadFull(content, n.data); err != nil {
			return 0, err
		}
	case tar.TypeSymlink:
		n.link = path.Join(path.Dir(name), header.Linkname)
	case tar.TypeLink:
		n.link = path.Clean(header.Linkname)
	default:
		return 0, errors.New("it is not a file, a folder or a link")
	}
	if n.link != "" && (path.IsAbs(header.Linkname) || !fs.ValidPath(n.link)) {
		return 0, errors.New("it links to something outside the archive")
	}
	size := int64(len(n.data) + len(n.link))
	for ; name != "."; name, n = path.Dir(name), (node{dir: true}) {
		if _, known := a.nodes[name]; known && n.dir {
			break
		}
		a.nodes[name] = n
		size += int64(nodeBytes + len(name))
	}
	return size, nil
}

func (a *archive) findTop() {
	var tops []string
	for name := range a.nodes {
		if name != "." && !strings.Contains(name, "/") {
			tops = append(tops, name)
		}
	}
	if len(tops) == 1 && a.nodes[tops[0]].dir {
		a.top = tops[0]
	}
}

// resolve follows the links in name.
func (a *archive) resolve(name string) (node, error) {
	at, rest := ".", name
	for hops := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		at = path.Join(at, part)
		n, ok := a.nodes[at]
		if !ok {
			return node{}, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
		if n.link != "" {
			if hops++; hops > maxLinkHops {
				return node{}, fmt.Errorf("%s: too many links", name)
			}
			at, rest = ".", path.Join(n.link, rest)
		}
	}
	return a.nodes[at], nil
}

func (a *archive) ReadFile(name string) ([]byte, error) {
	n, err := a.resolve(name)
	if n.dir {
		return nil, errIsFolder(name)
	}
	return n.data, err
}

func (a *archive) IsDir(name string) (bool, error) {
	n, err := a.resolve(name)
	return n.dir, err
}

func (a *archive) Locate(name string) string {
	if dir, _ := a.IsDir(path.Join(a.top, name)); dir {
		return path.Join(a.top, name)
	}
	return name
}

func (a *archive) Stamp(string) string { return "" }
func (a *archive) Close() error        { return nil }
