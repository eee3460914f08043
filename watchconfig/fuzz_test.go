package watchconfig

import (
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var placed = regexp.MustCompile(`^(line [1-9]\d*: .|the spec is (empty|larger)|stopped after)`)

// checkParse holds for any input: a spec that is valid and reads the same twice, or problems that each have a place.
func checkParse(t *testing.T, data []byte) {
	spec, err := Parse(data)
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if spec != nil || !placed.MatchString(line) {
				t.Fatalf("%q\ngives the problem %q", data, line)
			}
		}
		return
	}
	again, err := Parse(data)
	if err != nil || !reflect.DeepEqual(spec.Watches, again.Watches) || spec.Validate() != nil {
		t.Fatalf("%q\nis not stable: %v, %v", data, err, spec.Validate())
	}
	for _, h := range spec.Instances() {
		if err := h.DecodeConfig(&settings{}); err != nil && !placed.MatchString(err.Error()) {
			t.Fatalf("%q\ngives the problem %q", data, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(fullSpec(f)))
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Fuzz(checkParse)
}

func TestParseSurvivesSeededDamage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"!", "! ", "&a ", "*both", "<<: ", "? ", "- ", ": ", "\n", "\r", "\t", "[", "}", `"`, "|", "#", "---\n", "~", "\xff", "\u2028", `"\n"`}
	spec := []byte(fullSpec(t))
	for range 400 {
		data := slices.Clone(spec)
		for range 1 + random.IntN(3) {
			at := random.IntN(len(data))
			data = slices.Replace(data, at, min(at+random.IntN(6), len(data)), []byte(pieces[random.IntN(len(pieces))])...)
		}
		checkParse(t, data)
	}
}
