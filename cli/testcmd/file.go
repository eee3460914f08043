package testcmd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/watchwright/watchwright/cli/internal/manifest"
	"github.com/watchwright/watchwright/internal/specfile"
)

// file is the format of a file of tests.
type file struct {
	name string

	Spec  string     `yaml:"spec"`
	Cases []testCase `yaml:"cases"`
}

// testCase is its own first step.
type testCase struct {
	step  `yaml:",inline"`
	Steps []step `yaml:"steps"`
}

// step changes the cluster, in the order of its fields, and says what must follow.
type step struct {
	// lineOf gives the line of one of its fields.
	lineOf func(path ...any) int

	Name    located[string]    `yaml:"name"`
	Time    located[time.Time] `yaml:"time"`
	Objects []located[any]     `yaml:"objects"`
	Patch   []object           `yaml:"patch"`
	Delete  []located[string]  `yaml:"delete"`
	Expect  expectation        `yaml:"expect"`
}

// expectation has nil for each list that is not checked.
type expectation struct {
	Whole     bool              `yaml:"whole"`
	Children  []object          `yaml:"children"`
	Patches   []object          `yaml:"patches"`
	Status    []object          `yaml:"status"`
	Deletions []located[string] `yaml:"deletions"`
	Gauges    []object          `yaml:"gauges"`
	Error     located[string]   `yaml:"error"`
}

func (s step) expects() bool {
	e := s.Expect
	return e.Children != nil || e.Patches != nil || len(e.Status) > 0 || e.Deletions != nil || e.Gauges != nil || e.Error.value != ""
}

type object = located[map[string]any]

// located is a value with its place in the file. It means what it would mean to kubectl.
type located[T any] struct {
	value T
	// node is nil if the value is left out.
	node *yaml.Node
}

func (l *located[T]) UnmarshalYAML(node *yaml.Node) error {
	l.node = expand(node)
	data, err := manifest.ToJSON(l.node)
	if err == nil && json.Unmarshal(data, &l.value) != nil {
		switch any(l.value).(type) {
		case string:
			err = errors.New("this must be text")
		case time.Time:
			err = errors.New("this must be a time such as 2030-01-01T12:00:00Z")
		default:
			err = errors.New("this must be a mapping")
		}
	}
	if err != nil {
		return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: %v", node.Line, err)}}
	}
	return nil
}

// expand returns a copy of a node without aliases. The parser must have checked their size.
func expand(node *yaml.Node) *yaml.Node {
	expanded := *cmp.Or(node.Alias, node)
	expanded.Anchor, expanded.Content = "", slices.Clone(expanded.Content)
	for i, inner := range expanded.Content {
		expanded.Content[i] = expand(inner)
	}
	return &expanded
}

// lineOf returns the line of a field, given by its keys and indexes, or of the nearest one above it.
func lineOf(node *yaml.Node, path ...any) int {
	line := node.Line
	for _, step := range path {
		at := -1
		for i, inner := range node.Content {
			if node.Kind == yaml.SequenceNode && step == i {
				at, line = i, inner.Line
			} else if node.Kind == yaml.MappingNode && i%2 == 0 && step == inner.Value {
				at, line = i+1, inner.Line
			}
		}
		if at < 0 {
			break
		}
		node = node.Content[at]
	}
	return line
}

var (
	atLine       = regexp.MustCompile(`(?m)^(?:yaml:)? *line (\d+): `)
	unknownField = regexp.MustCompile(`field (.*) not found in type \S+`)
	wrongType    = regexp.MustCompile(`cannot unmarshal .* into (\[\]|bool|string)?.*`)
	// typeNames is keyed by the group of wrongType.
	typeNames = map[string]string{"[]": "a list", "bool": "true or false", "string": "text", "": "a mapping"}
)

func readFile(name string) (*file, error) {
	data, err := specfile.Read(name)
	if err != nil {
		return nil, err
	}
	f := &file{name: name}
	if err = f.decode(data); err == nil {
		return f, nil
	}
	var errs []error
	for line := range strings.SplitSeq(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:\n"), "\n") {
		line = unknownField.ReplaceAllString(line, `there is no field "$1" here`)
		line = wrongType.ReplaceAllStringFunc(line, func(found string) string { return "this must be " + typeNames[wrongType.FindStringSubmatch(found)[1]] })
		if atLine.MatchString(line) {
			errs = append(errs, fmt.Errorf("%s:%s", name, atLine.ReplaceAllString(line, "$1: ")))
		} else {
			errs = append(errs, fmt.Errorf("%s: %s", name, line))
		}
	}
	return nil, errors.Join(errs...)
}

func (f *file) decode(data []byte) error {
	if len(data) > specfile.MaxBytes {
		return fmt.Errorf("it is larger than the limit of %d MiB", specfile.MaxBytes>>20)
	}
	// This refuses a key that is given twice, and aliases that hold themselves or expand too far.
	var root yaml.Node
	if err := errors.Join(yaml.Unmarshal(data, &root), root.Decode(new(any))); err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(f); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		} else if next.Content[0].ShortTag() != "!!null" {
			return fmt.Errorf("line %d: a second document starts here; put all cases in one list", next.Line)
		}
	}
	if len(f.Cases) == 0 {
		return errors.New("it has no case")
	}
	return f.check(expand(root.Content[0]))
}

// check refuses what would pass without testing anything.
func (f *file) check(root *yaml.Node) error {
	var errs []error
	failf := func(path []any, format string, args ...any) {
		errs = append(errs, fmt.Errorf("line %d: %s", lineOf(root, path...), fmt.Sprintf(format, args...)))
	}
	var written struct {
		Cases []struct {
			Expect map[string]any `yaml:"expect"`
			Steps  []struct {
				Expect map[string]any `yaml:"expect"`
			} `yaml:"steps"`
		} `yaml:"cases"`
	}
	if err := root.Decode(&written); err != nil {
		return err
	}
	prepareStep := func(s *step, expect map[string]any, path ...any) {
		s.lineOf = func(field ...any) int { return lineOf(root, slices.Concat(path, field)...) }
		for _, key := range slices.Sorted(maps.Keys(expect)) {
			if list, _ := expect[key].([]any); expect[key] == nil || slices.Contains(list, nil) {
				failf(append(path, "expect", key), "%s has no value, or an empty item; write [] to expect none", key)
			}
		}
	}
	for i, c := range f.Cases {
		if c.Name.value == "" {
			failf([]any{"cases", i}, "a case needs a name")
		}
		if !c.expects() && !slices.ContainsFunc(c.Steps, step.expects) {
			failf([]any{"cases", i}, "the case expects nothing")
		}
		prepareStep(&f.Cases[i].step, written.Cases[i].Expect, "cases", i)
		for j := range c.Steps {
			prepareStep(&c.Steps[j], written.Cases[i].Steps[j].Expect, "cases", i, "steps", j)
		}
	}
	return errors.Join(errs...)
}

// specPath returns the spec that the file names, or else the one that has its name.
func (f *file) specPath() string {
	if f.Spec != "" {
		return f.resolve(f.Spec)
	}
	extension := filepath.Ext(f.name)
	base := strings.TrimSuffix(f.name, specfile.TestSuffix+extension)
	for _, other := range []string{extension, ".yaml", ".yml", ".json"} {
		if _, err := os.Stat(base + other); err == nil {
			return base + other
		}
	}
	return base + extension
}

// resolve takes a path to be relative to the file.
func (f *file) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.name), path)
}
