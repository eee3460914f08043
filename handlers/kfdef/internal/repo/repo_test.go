package repo

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	orPanic(err)
	return value
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func opener(caFile string, prefixes ...string) *Opener {
	var allowed []*url.URL
	for _, prefix := range prefixes {
		allowed = append(allowed, must(Parse(prefix)))
	}
	return NewOpener(allowed, 64<<10, caFile)
}

func TestAddressesAreMatchedBySegment(t *testing.T) {
	o := opener("", "file:///srv/repos", "https://forge.example/team/")
	for address, want := range map[string]string{
		"file:///srv/repos":                           "",
		"file:///srv/repos/a/":                        "",
		"https://FORGE.example/team/a.tar.gz":         "",
		"file:///srv/repos-private":                   "not under allowedRepos",
		"file:///srv":                                 "not under allowedRepos",
		"file:///team/a":                              "not under allowedRepos",
		"https://forge.example/teams/a.tar.gz":        "not under allowedRepos",
		"https://forge.example.test/team/a.tar.gz":    "not under allowedRepos",
		"https://forge.example:444/team/a.tar.gz":     "not under allowedRepos",
		"file:///srv/repos/../secrets":                `".."`,
		"file:///srv/repos/%2e%2e/secrets":            `".."`,
		"https://forge.example/team/..%2fother":       `".."`,
		"https://forge.example/team/..;/other":        "semicolon",
		"https://forge.example/team/%252e%252e/other": "percent",
		"https://forge.example@other.example/team/a":  "no user",
		"https://forge.example/team/a?ref=b":          "no query",
		"http://forge.example/team/a.tar.gz":          "must start with",
		"file://srv/repos":                            "absolute",
		"/srv/repos":                                  "must start with",
	} {
		u, err := Parse(address)
		if err == nil {
			_, _, err = o.prefixOf(u)
		}
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
}

func TestLinksStayInsideAFolder(t *testing.T) {
	dir := t.TempDir()
	allowed := filepath.Join(dir, "allowed")
	orPanic(os.MkdirAll(filepath.Join(allowed, "repo", "app"), 0o700))
	orPanic(os.WriteFile(filepath.Join(dir, "outside"), []byte("outside"), 0o600))
	orPanic(os.WriteFile(filepath.Join(allowed, "sibling"), []byte("sibling"), 0o600))
	orPanic(os.WriteFile(filepath.Join(allowed, "repo", "app", "file"), []byte("inside"), 0o600))
	for link, target := range map[string]string{
		"repo/inner": "app/file", "repo/relative": "../../outside", "repo/absolute": filepath.Join(dir, "outside"),
		"repo/sibling": "../sibling", "door": "..",
	} {
		orPanic(os.Symlink(target, filepath.Join(allowed, link)))
	}
	o := opener("", "file://"+allowed)
	source := must(o.Open(t.Context(), "file://"+allowed+"/repo"))
	defer func() { orPanic(source.Close()) }()

	if got := must(source.ReadFile("inner")); string(got) != "inside" {
		t.Errorf("a link inside the repo gave %q", got)
	}
	for _, name := range []string{"relative", "absolute", "sibling", "../sibling"} {
		_, err := source.ReadFile(name)
		wantError(t, err, "escapes")
	}
	_, err := o.Open(t.Context(), "file://"+allowed+"/door")
	wantError(t, err, "escapes")
}

type item struct {
	kind       byte
	name, text string
}

func pack(items ...item) []byte {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipper)
	for _, it := range items {
		header := &tar.Header{Typeflag: it.kind, Name: it.name, Linkname: it.text}
		if it.kind == tar.TypeReg {
			header.Size, header.Linkname = int64(len(it.text)), ""
		}
		orPanic(w.WriteHeader(header))
		if it.kind == tar.TypeReg {
			must(io.WriteString(w, it.text))
		}
	}
	orPanic(w.Close())
	orPanic(zipper.Close())
	return packed.Bytes()
}

// serve returns an opener that allows /allowed on a loopback server, and that server's address.
func serve(t *testing.T, handler http.HandlerFunc) (*Opener, string) {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	caFile := filepath.Join(t.TempDir(), "ca.crt")
	orPanic(os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return opener(caFile, server.URL+"/allowed"), server.URL
}

func fetch(t *testing.T, archive []byte) (Repo, error) {
	o, address := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
	return o.Open(t.Context(), address+"/allowed/a.tar.gz")
}

func TestArchiveIsRead(t *testing.T) {
	source := must(fetch(t, pack(
		item{tar.TypeReg, "./top/app/file", "text"},
		item{tar.TypeSymlink, "top/alias", "app"},
		item{tar.TypeLink, "top/hard", "top/app/file"},
		item{tar.TypeSymlink, "top/loop", "loop"},
	)))
	for _, name := range []string{"top/app/file", "top/alias/file", "top/hard"} {
		if got, err := source.ReadFile(name); string(got) != "text" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for path, want := range map[string]string{"app": "top/app", "top/app": "top/app", ".": "top"} {
		if got := source.Locate(path); got != want {
			t.Errorf("Locate(%q) = %q, want %q", path, got, want)
		}
	}
	_, err := source.ReadFile("top/loop")
	wantError(t, err, "too many links")
}

func TestBadArchivesAreRefused(t *testing.T) {
	noise := make([]byte, 100<<10)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	whole := pack(item{tar.TypeReg, "a", "text"})
	deep := strings.Repeat("a/", 1000) + "b"
	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"parent entry":   {pack(item{tar.TypeReg, "a/../../b", "x"}), "outside the archive"},
		"absolute entry": {pack(item{tar.TypeReg, "/b", "x"}), "outside the archive"},
		"parent link":    {pack(item{tar.TypeSymlink, "a/b", "../../c"}), "outside the archive"},
		"absolute link":  {pack(item{tar.TypeSymlink, "a", "/c"}), "outside the archive"},
		"hard link":      {pack(item{tar.TypeLink, "a", "../c"}), "outside the archive"},
		"pipe":           {pack(item{tar.TypeFifo, "a", ""}), "not a file"},
		"large":          {pack(item{tar.TypeReg, "a", string(noise)}), "maxArchiveSize"},
		"large unpacked": {pack(item{tar.TypeReg, "a", strings.Repeat("0", 1<<20)}), "maxArchiveSize"},
		"deep names":     {pack(item{tar.TypeReg, "x/" + deep, ""}, item{tar.TypeReg, "y/" + deep, ""}), "maxArchiveSize"},
		"cut short":      {whole[:len(whole)-4], "unexpected EOF"},
		"not an archive": {[]byte("<html>Sign in</html>"), "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := fetch(t, c.archive)
			wantError(t, err, c.want)
		})
	}
}

func TestRedirectsMustBeAllowedToo(t *testing.T) {
	o, address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/allowed/in":
			http.Redirect(w, r, "/allowed/a.tar.gz?signature=1", http.StatusFound)
		case "/allowed/out":
			http.Redirect(w, r, "/other/a.tar.gz", http.StatusFound)
		case "/allowed/a.tar.gz":
			_, _ = w.Write(pack(item{tar.TypeReg, "a", "text"}))
		case "/allowed/missing":
			http.NotFound(w, r)
		default:
			t.Errorf("%s was requested", r.URL)
		}
	})
	if _, err := o.Open(t.Context(), address+"/allowed/in"); err != nil {
		t.Error(err)
	}
	_, err := o.Open(t.Context(), address+"/allowed/out")
	wantError(t, err, "redirect refused")
	_, err = o.Open(t.Context(), address+"/other/a.tar.gz")
	wantError(t, err, "not under allowedRepos")
	_, err = o.Open(t.Context(), address+"/allowed/missing")
	wantError(t, err, "404")
}
