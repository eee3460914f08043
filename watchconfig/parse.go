package watchconfig

import (
	"reflect"

	"github.com/watchwright/watchwright/internal/specfile"
)

// Load reads and validates the spec in a file.
func Load(path string) (*Spec, error) {
	data, err := specfile.Read(path)
	if err != nil {
		return nil, err
	}
	return ParseNamed(path, data)
}

// Parse reads and validates a spec in YAML or JSON.
func Parse(data []byte) (*Spec, error) { return ParseNamed("", data) }

// ParseNamed is [Parse] for a spec whose errors should say where it came from, as those of [Load] name its file.
func ParseNamed(name string, data []byte) (*Spec, error) {
	return parse(&source{file: name}, data, (*Spec).validate)
}

// parse calls validate unless the document could not be read as a spec at all.
func parse(from *source, data []byte, validate func(*Spec, *problems)) (*Spec, error) {
	spec := &Spec{}
	ps := read(from, data, spec)
	if spec.source != nil {
		validate(spec, ps)
	}
	if err := ps.err(); err != nil {
		return nil, err
	}
	return spec, nil
}

// read fills a Spec, a Watch or a Handler from a document. It checks only the names and types of the fields.
func read(from *source, data []byte, into any) *problems {
	r := reader{newProblems(from)}
	if r.source.root = readTree(r.problems, data); r.source.root != nil {
		if spec, ok := into.(*Spec); ok {
			r.spec(r.source.root, spec)
		} else {
			r.value(r.source.root, reflect.ValueOf(into).Elem(), nil)
		}
	}
	return r.problems
}

// document is a spec with the two fields that say what it is.
type document struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	specFields
}

// specFields is a Spec without its methods.
type specFields Spec

func (r reader) spec(n *node, into *Spec) {
	if kind := n.fields["kind"]; kind != nil && kind.text == "ConfigMap" {
		r.add(kind.at, "this is a ConfigMap; give the %s that it holds", Kind)
		return
	}
	var d document
	r.value(withoutServerFields(n), reflect.ValueOf(&d).Elem(), nil)
	for _, required := range [][2]string{{"apiVersion", APIVersion}, {"kind", Kind}, {"watches", "a list of watches"}} {
		if field := n.fields[required[0]]; field == nil && n.fields != nil {
			r.add(n.at.field(required[0]), "is required, and must be %s", required[1])
		} else if field != nil && required[0] != "watches" && field.text != required[1] {
			r.add(field.at, "must be %s, not %s", required[1], quote(field.text))
		}
	}
	// As from a variable that is not set. Taken as absent, it would give the spec all of the process's permissions.
	if account := n.fields["serviceAccountName"]; account != nil && d.ServiceAccountName == "" {
		r.add(account.at, "is empty; name an account, or remove the field")
	}
	*into = Spec(d.specFields)
	into.source = r.source
	for i := range d.Handlers {
		d.Handlers[i].source, d.Handlers[i].entry = r.source, top.field("handlers").item(i)
	}
}
