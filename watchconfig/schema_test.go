package watchconfig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

func decodeYAML(t *testing.T, text string) any {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	must(t, err)
	return value
}

func compileSchema(t *testing.T, fragment string, configs map[string]reflect.Type) *jsonschema.Schema {
	t.Helper()
	data, err := Schema(configs)
	must(t, err)
	compiler := jsonschema.NewCompiler()
	must(t, compiler.AddResource("generated.json", decodeYAML(t, string(data))))
	schema, err := compiler.Compile("generated.json" + fragment)
	must(t, err)
	return schema
}

func TestSchemaHasTheFieldsOfParserAndTypes(t *testing.T) {
	const unknown = "{zzzzzz: 1}"
	for fragment, c := range map[string]struct {
		spec   string
		goType any
	}{
		"":                          {unknown, nil},
		"#/definitions/watch":       {header + "- " + unknown, Watch{}},
		"#/definitions/owner":       {podWatch("owner: " + unknown), Owner{}},
		"#/definitions/hop":         {podWatch("owner: {through: [" + unknown + "]}"), Hop{}},
		"#/definitions/backfill":    {podWatch("backfill: " + unknown), Backfill{}},
		"#/definitions/selector":    {podWatch("labelSelector: " + unknown), nil},
		"#/definitions/requirement": {podWatch("labelSelector: {matchExpressions: [" + unknown + "]}"), nil},
		"#/definitions/handler":     {podWatch() + "handlers: [" + unknown + "]", Handler{}},
	} {
		properties := slices.Sorted(maps.Keys(compileSchema(t, fragment, nil).Properties))
		_, err := Parse([]byte(c.spec))
		if want := "zzzzzz: unknown field; expected one of: " + strings.Join(properties, ", ") + "\n"; !strings.Contains(fmt.Sprintln(err), want) {
			t.Errorf("the schema's %q has %v, but the parser says:\n%v", fragment, properties, err)
		}
		if c.goType == nil {
			continue
		}
		for f := range reflect.TypeOf(c.goType).Fields() {
			if f.IsExported() && !slices.ContainsFunc(properties, func(p string) bool { return strings.EqualFold(p, f.Name) }) {
				t.Errorf("the schema lacks %T.%s", c.goType, f.Name)
			}
		}
	}
}

func TestExamplesSuitSchemaAndParser(t *testing.T) {
	files, err := filepath.Glob("../examples/*/spec.yaml")
	if err != nil || len(files) == 0 {
		t.Fatal("found no examples:", err)
	}
	schema := compileSchema(t, "", nil)
	for _, file := range append(files, "testdata/full.yaml") {
		data, err := os.ReadFile(file)
		must(t, err)
		if err := schema.Validate(decodeYAML(t, string(data))); err != nil {
			t.Errorf("%s: %v", file, err)
		}
		if _, err := Load(file); err != nil {
			t.Error(err)
		}
	}
}

// Every value of the full spec is replaced in turn by values of other types.
func TestSchemaAndParserAgreeOnTypes(t *testing.T) {
	schema, root := compileSchema(t, "", nil), decodeYAML(t, fullSpec(t))
	tried := 0
	var visit func(at string, value any, set func(any))
	visit = func(at string, value any, set func(any)) {
		others := []any{nil, []any{[]any{}}, map[string]any{"zzzzzz": 1.0}}
		if _, isText := value.(string); !isText && !strings.HasSuffix(at, "Selector") {
			others = append(others, "? ?", -1.0)
		}
		for _, other := range others {
			set(other)
			data, err := json.Marshal(root)
			must(t, err)
			_, parseErr := Parse(data)
			// The parser takes a label's value as written, and the schema cannot tie values to their operator.
			differs := strings.HasSuffix(at, ".matchLabels") || strings.HasSuffix(at, ".values")
			if schemaErr := schema.Validate(root); (schemaErr == nil) != (parseErr == nil) && !differs {
				t.Errorf("%s = %v\nschema: %v\nparser: %v", at, other, schemaErr, parseErr)
			}
			tried++
		}
		set(value)
		switch value := value.(type) {
		case map[string]any:
			for key := range maps.Clone(value) {
				visit(at+"."+key, value[key], func(v any) { value[key] = v })
			}
		case []any:
			for i := range value {
				visit(fmt.Sprintf("%s[%d]", at, i), value[i], func(v any) { value[i] = v })
			}
		}
	}
	visit("", root, func(v any) { root = v })
	if tried < 300 {
		t.Errorf("tried only %d changes", tried)
	}
}

func TestSchemaStatesTheLimitsThatValidateHas(t *testing.T) {
	watches := *compileSchema(t, "", nil).Properties["watches"].MaxItems
	hops := *compileSchema(t, "#/definitions/owner", nil).Properties["through"].MaxItems
	workers := compileSchema(t, "#/definitions/handler", nil).Properties["workers"].Maximum.RatString()
	if got, want := fmt.Sprintln(watches, hops, workers), fmt.Sprintln(maxWatches, maxHops, maxWorkers); got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestSchemaAndDecodeConfigAgree(t *testing.T) {
	type tree struct {
		settings
		Branches []tree  `json:"branches"`
		Blob     []byte  `json:"blob"`
		Quoted   int     `json:"quoted,string"`
		Ratio    float64 `json:"ratio"`
		Any      any     `json:"any"`
	}
	schema := compileSchema(t, "", map[string]reflect.Type{"tree": reflect.TypeFor[*tree](), "unknown": nil})
	for config, valid := range map[string]bool{
		"null": true, "{url: null}": true, "{url: a, period: 1m, headers: {a: b}, children: [{count: 1, keep: true}]}": true,
		"{branches: [{url: a}], blob: YQ==, quoted: '1', ratio: 0.5, any: [1]}": true,
		"{URL: a}": false, "{Hidden: a}": false, "{url: 1}": false, "{headers: {a: 1}}": false, "{children: {}}": false,
		"{children: [{count: 1.5}]}": false, "{children: [{kep: true}]}": false, "{ratio: a}": false,
	} {
		for entry, applies := range map[string]bool{"name: tree": true, "name: a, type: tree": true, "name: tree, type: unknown": false} {
			text := podWatch() + "handlers: [{" + entry + ", config: " + config + "}]"
			schemaErr, decodeErr := schema.Validate(decodeYAML(t, text)), mustParse(t, text).Handlers[0].DecodeConfig(&tree{})
			if (schemaErr == nil) != (valid || !applies) || (decodeErr == nil) != valid {
				t.Errorf("%s, config: %s\nschema: %v\nDecodeConfig: %v", entry, config, schemaErr, decodeErr)
			}
		}
	}
}
