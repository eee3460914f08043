package main

import (
	"encoding/json"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// shellWord is a word that may have double quotes.
var shellWord = regexp.MustCompile(`(?:[^\s"]|"[^"]*")+`)

// TestDockerfileMatches reads deploy/Dockerfile as a builder would, and compares the result with our image.
func TestDockerfileMatches(t *testing.T) {
	_, index := open(t, archiveOf(t, checkout(t), "-arch", "amd64"))
	image := firstImage(index)
	want := must(image.ConfigFile()).Config
	arguments := strings.NewReplacer("\\\n", " ", "$VERSION", "v1.2.3", "$REVISION", want.Labels["org.opencontainers.image.revision"])
	builder, final, _ := strings.Cut(arguments.Replace(string(must(os.ReadFile("../../deploy/Dockerfile")))), "\nFROM scratch\n")

	toolchain := regexp.MustCompile(`IMAGE_TOOLCHAIN := go(\S+)`).FindStringSubmatch(string(must(os.ReadFile("../../Makefile"))))[1]
	if !strings.Contains(builder, " golang:"+toolchain+" ") {
		t.Errorf("the Dockerfile does not build with Go %s, as the Makefile does", toolchain)
	}
	_, command, _ := strings.Cut(builder, "\nRUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH ")
	equal(t, "build command", strings.Join(words(command), "|"),
		strings.Join(slices.Concat([]string{"go", "build"}, buildFlags("v1.2.3"), []string{"-o", "/watchwright", mainPackage}), "|"))

	got := v1.Config{Labels: map[string]string{}}
	var files []string
	for line := range strings.Lines(final) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch args := words(rest); instruction {
		case "", "#":
		case "ARG":
			equal(t, "the final stage's arguments", rest, "VERSION REVISION")
		case "COPY":
			files = append(files, path.Join(args[2], path.Base(args[1]))[1:])
		case "ENV":
			got.Env = append(got.Env, args...)
		case "USER":
			got.User = rest
		case "ENTRYPOINT":
			check(json.Unmarshal([]byte(rest), &got.Entrypoint))
		case "LABEL":
			for _, label := range args {
				key, value, _ := strings.Cut(label, "=")
				got.Labels[key] = value
			}
		default:
			t.Errorf("make image has nothing like %q", line)
		}
	}
	equal(t, "configuration", string(must(json.Marshal(got))), string(must(json.Marshal(want))))
	slices.Sort(files)
	equal(t, "files", strings.Join(files, " "), strings.Join(slices.Sorted(maps.Keys(untar(mutate.Extract(image)))), " "))
}

func words(text string) []string {
	all := shellWord.FindAllString(text, -1)
	for i := range all {
		all[i] = strings.ReplaceAll(all[i], `"`, "")
	}
	return all
}
