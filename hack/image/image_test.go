package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// must returns a value, and panics on an error, which fails the test.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

const commitTime = "2026-01-02T03:04:05Z"

// checkout returns a new clone of one commit, tagged v1.2.3. Its program is tiny, and so quick to compile for
// both architectures. The node tests run the real one.
func checkout(t *testing.T) string {
	dir := t.TempDir()
	for path, text := range map[string]string{
		"LICENSE":                 "the license\n",
		"go.mod":                  "module example.com/tiny\n\ngo 1.26\n",
		"cmd/watchwright/main.go": "package main\n\nvar stamped string\n\nfunc main() { println(stamped) }\n",
	} {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o700))
		check(os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "git init; git add .; git commit -m tiny; git tag v1.2.3")
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		cmd.Env = append(cmd.Env, role+"_NAME=test", role+"_EMAIL=test@example.com", role+"_DATE="+commitTime)
	}
	must(output(cmd))
	return dir
}

func archiveOf(t *testing.T, source string, args ...string) []byte {
	path := filepath.Join(t.TempDir(), "new", "image.tar")
	check(run(t.Context(), append([]string{"-source", source, "-archive", path}, args...), io.Discard))
	return must(os.ReadFile(path))
}

// untar returns the regular files of a tar file.
func untar(r io.Reader) map[string]file {
	files := map[string]file{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if check(err); header.Typeflag == tar.TypeReg {
			files[header.Name] = file{header.Mode, must(io.ReadAll(archive))}
		}
	}
}

// open returns an archive's only entry, and the index of images that it refers to.
func open(t *testing.T, archive []byte) (v1.Descriptor, v1.ImageIndex) {
	dir := t.TempDir()
	for path, f := range untar(bytes.NewReader(archive)) {
		check(os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o700))
		check(os.WriteFile(filepath.Join(dir, path), f.data, 0o600))
	}
	top := must(layout.ImageIndexFromPath(dir))
	entries := must(top.IndexManifest()).Manifests
	if len(entries) != 1 {
		t.Fatalf("the archive has %d entries", len(entries))
	}
	index := must(top.ImageIndex(entries[0].Digest))
	check(validate.Index(index))
	return entries[0], index
}

func firstImage(index v1.ImageIndex) v1.Image {
	return must(index.Image(must(index.IndexManifest()).Manifests[0].Digest))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestArchive(t *testing.T) {
	source := checkout(t)
	entry, index := open(t, archiveOf(t, source))
	equal(t, "name", entry.Annotations["io.containerd.image.name"], "docker.io/library/watchwright:dev")
	machines := map[string]elf.Machine{"linux/amd64": elf.EM_X86_64, "linux/arm64": elf.EM_AARCH64}
	manifests := must(index.IndexManifest()).Manifests
	equal(t, "images", len(manifests), len(machines))
	for _, manifest := range manifests {
		image := must(index.Image(manifest.Digest))
		config, files := must(image.ConfigFile()), untar(mutate.Extract(image))
		equal(t, "platform", config.Platform().String(), manifest.Platform.String())
		equal(t, "user", config.Config.User, "65532:65532")
		equal(t, "creation time", config.Created.Format(time.RFC3339), commitTime)
		equal(t, "version", config.Config.Labels["org.opencontainers.image.version"], "v1.2.3")
		equal(t, "revision", config.Config.Labels["org.opencontainers.image.revision"], must(output(exec.Command("git", "-C", source, "rev-parse", "HEAD"))))
		equal(t, "license", string(files["LICENSE"].data), "the license\n")

		roots := files["etc/ssl/certs/ca-certificates.crt"]
		if !x509.NewCertPool().AppendCertsFromPEM(roots.data) || bytes.Count(roots.data, []byte("BEGIN")) < 50 || roots.mode != 0o644 {
			t.Errorf("the CA roots have %d bytes and mode %o", len(roots.data), roots.mode)
		}

		program := files["usr/local/bin/watchwright"]
		header := must(elf.NewFile(bytes.NewReader(program.data)))
		equal(t, "machine", header.Machine, machines[manifest.Platform.String()])
		equal(t, "dynamic section", header.SectionByType(elf.SHT_DYNAMIC), nil)
		equal(t, "mode", program.mode, 0o755)
		if config.OS == runtime.GOOS && config.Architecture == runtime.GOARCH {
			path := filepath.Join(t.TempDir(), "program")
			check(os.WriteFile(path, program.data, 0o700))
			equal(t, "stamped version", string(must(exec.Command(path).CombinedOutput())), "v1.2.3\n")
		}
	}
}

func TestSameCommitGivesSameBytes(t *testing.T) {
	first := archiveOf(t, checkout(t))
	for variable, value := range map[string]string{
		"GOFLAGS": "-gcflags=-N", "GOAMD64": "v3", "GOARM64": "v9.0", "CGO_ENABLED": "1", "GOOS": "darwin", "GOEXPERIMENT": "nogreenteagc",
	} {
		t.Setenv(variable, value)
	}
	if !bytes.Equal(first, archiveOf(t, checkout(t), "-arch", "arm64, amd64")) {
		t.Error("another clone, with other Go settings, gave other bytes")
	}
}

func TestUncommittedChangesShowInTheVersion(t *testing.T) {
	source := checkout(t)
	check(os.WriteFile(filepath.Join(source, "LICENSE"), nil, 0o600))
	equal(t, "version", must(readSource(t.Context(), source, "")).version, "v1.2.3-dirty")
}

func TestPush(t *testing.T) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "password" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, source, login := server.Listener.Addr().String(), checkout(t), t.TempDir()
	image := host + "/team/watchwright:v1"
	t.Setenv("DOCKER_CONFIG", login)
	args := []string{"-source", source, "-push", "-image", image}

	check(os.WriteFile(filepath.Join(login, "config.json"), []byte(`{}`), 0o600))
	if err := run(t.Context(), args, io.Discard); err == nil || !strings.Contains(err.Error(), "401") || !strings.Contains(err.Error(), image) {
		t.Errorf("without a login: %v", err)
	}

	check(os.WriteFile(filepath.Join(login, "config.json"), []byte(`{"auths": {"`+host+`": {"username": "user", "password": "password"}}}`), 0o600))
	var printed strings.Builder
	check(run(t.Context(), args, &printed))
	pulled := must(remote.Index(must(name.NewTag(image)), remote.WithAuth(&authn.Basic{Username: "user", Password: "password"})))
	check(validate.Index(pulled))
	archived, _ := open(t, archiveOf(t, source))
	equal(t, "pushed digest", must(pulled.Digest()), archived.Digest)
	equal(t, "output", printed.String(), image+"@"+archived.Digest.String()+"\n")
}

func TestPushNeedsARegistryAndATag(t *testing.T) {
	for _, image := range []string{"", "watchwright:dev", "team/watchwright:dev", "registry.example/watchwright"} {
		if _, err := parseName(image, true); err == nil || !strings.Contains(err.Error(), "IMAGE=REGISTRY/REPOSITORY:TAG") {
			t.Errorf("%q: %v", image, err)
		}
	}
}

func TestBadInputKeepsTheOldArchive(t *testing.T) {
	source, broken := checkout(t), checkout(t)
	check(os.WriteFile(filepath.Join(broken, "cmd/watchwright/main.go"), []byte("package main\nfunc main() { typo() }\n"), 0o600))
	path := filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(path, []byte("old"), 0o600))
	for want, args := range map[string][]string{
		"must be amd64, arm64 or both": {"-arch", "x86_64"},
		`the version "v1 -X a.b=c"`:    {"-version", "v1 -X a.b=c"},
		`the image name "Two Words"`:   {"-image", "Two Words"},
		"a tag, not a digest":          {"-image", "watchwright@sha256:00"},
		"from a git checkout":          {"-source", t.TempDir()},
		"undefined: typo":              {"-source", broken},
		"either -archive or -push":     {"-push"},
		`unexpected argument "amd64"`:  {"amd64"},
	} {
		err := run(t.Context(), append([]string{"-source", source, "-archive", path}, args...), io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", args, err, want)
		}
	}
	equal(t, "the archive", string(must(os.ReadFile(path))), "old")
}
