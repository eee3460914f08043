// Package repo opens the folders and archives that a KfDef names, if they are allowed. No path, link or archive
// entry leads out of a repo.
package repo

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/watchwright/watchwright/handlers/internal/web"
)

// Repo is a tree of files. Names are as in [io/fs.ValidPath].
type Repo interface {
	ReadFile(name string) ([]byte, error)
	IsDir(name string) (bool, error)
	// Locate returns the name of the folder that a KfDef calls path.
	Locate(path string) string
	// Stamp returns a value that changes when the file does.
	Stamp(name string) string
	Close() error
}

// Opener opens the repos under some prefixes.
type Opener struct {
	allowed  []*url.URL
	maxBytes int64
	http     *http.Client
}

// NewOpener takes prefixes from [Parse], and the size that an archive may have, both packed and unpacked.
func NewOpener(allowed []*url.URL, maxArchiveBytes int64, caFile string) *Opener {
	o := &Opener{allowed: allowed, maxBytes: maxArchiveBytes}
	o.http = &http.Client{Transport: &web.Transport{CAFile: caFile}, CheckRedirect: o.checkRedirect}
	return o
}

// Parse reads a repo's address, or a prefix of one. Its errors do not quote the address, which may contain a credential.
func Parse(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	if u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("it must have no query and no fragment")
	}
	return u, check(u)
}

func check(u *url.URL) error {
	switch {
	case u.User != nil:
		return errors.New("it must hold no user and no password")
	case u.Scheme == "file" && (u.Host != "" || !strings.HasPrefix(u.Path, "/")):
		return errors.New("a folder is written file:///absolute/path")
	case u.Scheme != "file" && (u.Scheme != "https" || u.Host == ""):
		return errors.New("it must start with file:// or https://")
	// Some servers take a backslash for a slash, drop what follows a semicolon, or unescape twice.
	case slices.Contains(strings.Split(u.Path, "/"), "..") || strings.ContainsAny(u.Path, `\;%`):
		return errors.New(`its path must hold no "..", backslash, semicolon or escaped percent sign`)
	}
	return nil
}

// prefixOf matches whole path segments, so that /repos does not allow /repos-private.
func (o *Opener) prefixOf(u *url.URL) (prefix, rest string, err error) {
	for _, allowed := range o.allowed {
		rest, ok := strings.CutPrefix(u.Path+"/", strings.TrimSuffix(allowed.Path, "/")+"/")
		if ok && u.Scheme == allowed.Scheme && strings.EqualFold(u.Host, allowed.Host) {
			return allowed.Path, rest, nil
		}
	}
	return "", "", fmt.Errorf("%s://%s%s is not under allowedRepos", u.Scheme, u.Host, u.Path)
}

func (o *Opener) checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) > 5 {
		return errors.New("too many redirects")
	}
	err := check(req.URL)
	if err == nil {
		_, _, err = o.prefixOf(req.URL)
	}
	if err != nil {
		return fmt.Errorf("redirect refused: %w", err)
	}
	return nil
}

// IsFolder reports whether a repo is cheap to open and may change under its address.
func IsFolder(address string) bool { return strings.HasPrefix(strings.ToLower(address), "file:") }

// Open opens a folder, or downloads and unpacks an archive.
func (o *Opener) Open(ctx context.Context, address string) (Repo, error) {
	u, err := Parse(address)
	if err != nil {
		return nil, err
	}
	prefix, rest, err := o.prefixOf(u)
	if err != nil {
		return nil, err
	}
	if u.Scheme == "file" {
		return openFolder(prefix, rest)
	}
	return o.download(ctx, u)
}

func errIsFolder(name string) error { return fmt.Errorf("%s is a folder", name) }
