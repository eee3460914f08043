package watchconfig

import "github.com/watchwright/watchwright/internal/specfile"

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
	src := &source{file: name}
	ps := newProblems(src)
	if src.root = readTree(ps, data); src.root == nil {
		return nil, ps.err()
	}
	spec := reader{ps}.spec(src.root)
	spec.validate(ps)
	if err := ps.err(); err != nil {
		return nil, err
	}
	return spec, nil
}

func (r reader) spec(n *node) *Spec {
	spec := &Spec{source: r.source}
	if kind := n.fields["kind"]; kind != nil && kind.text == "ConfigMap" {
		r.add(kind.at, "this is a ConfigMap; give the %s that it holds", Kind)
		return spec
	}
	r.object(n, readers{
		"apiVersion": r.constant(APIVersion),
		"kind":       r.constant(Kind),
		"watches":    r.list(func(n *node) { spec.Watches = append(spec.Watches, r.watch(n)) }),
		"handlers":   orNull(r.list(func(n *node) { spec.Handlers = append(spec.Handlers, r.handler(n)) })),
	})
	for _, required := range [][2]string{{"apiVersion", APIVersion}, {"kind", Kind}, {"watches", "a list of watches"}} {
		if n.fields != nil && n.fields[required[0]] == nil {
			r.add(n.at.field(required[0]), "is required, and must be %s", required[1])
		}
	}
	return spec
}

func (r reader) constant(want string) func(*node) {
	return scalar(r, new(string), want, func(s string) (string, bool) { return s, s == want })
}

func (r reader) watch(n *node) (w Watch) {
	r.object(n, readers{
		"name":               r.text(&w.Name),
		"apiVersion":         r.text(&w.APIVersion),
		"kind":               r.text(&w.Kind),
		"labelSelector":      r.selector(&w.LabelSelector),
		"annotationSelector": r.selector(&w.AnnotationSelector),
		"fieldSelector":      r.text(&w.FieldSelector),
		"namespaces":         r.notEmpty(r.texts(&w.Namespaces)),
		"namespaceSelector":  r.selector(&w.NamespaceSelector),
		"metadataOnly":       r.flag(&w.MetadataOnly),
		"dropManagedFields":  r.flag(&w.DropManagedFields),
		"fields":             r.notEmpty(r.texts(&w.Fields)),
		"indexes":            r.texts(&w.Indexes),
		"maxBytes":           r.bytes(&w.MaxBytes),
		"owner":              func(n *node) { w.Owner = r.owner(n) },
		"backfill": func(n *node) {
			w.Backfill = &Backfill{}
			r.object(n, readers{"label": r.text(&w.Backfill.Label)})
		},
		"when":     r.text(&w.When),
		"optional": r.flag(&w.Optional),
		"resync":   r.duration(&w.Resync),
		"handlers": orNull(r.texts(&w.Handlers)),
	})
	return w
}

func (r reader) owner(n *node) *Owner {
	o := &Owner{}
	r.object(n, readers{
		"apiVersion": r.text(&o.APIVersion),
		"kind":       r.text(&o.Kind),
		"annotation": r.text(&o.Annotation),
		"label":      r.text(&o.Label),
		"through": r.list(func(n *node) {
			var hop Hop
			r.object(n, readers{"apiVersion": r.text(&hop.APIVersion), "kind": r.text(&hop.Kind)})
			o.Through = append(o.Through, hop)
		}),
	})
	return o
}

func (r reader) handler(n *node) Handler {
	h := Handler{source: r.source, entry: n.at}
	r.object(n, readers{
		"name":    r.text(&h.Name),
		"type":    r.text(&h.Type),
		"workers": r.count(&h.Workers),
		"timeout": r.duration(&h.Timeout),
		"confirm": r.text(&h.Confirm),
		"config":  orNull(r.json(&h.Config)),
	})
	return h
}
