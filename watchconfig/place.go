package watchconfig

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// ConfigError returns err with the file, line and path of a setting in Config. The setting is given as its keys, with a
// list's index in decimal, such as "gauges", "0", "value". It returns nil if err is nil.
func (h Handler) ConfigError(err error, setting ...string) error {
	return placeError(h.source, h.entry.field("config"), setting, err)
}

// EmptySettings returns the settings in Config that the file gives no value, as in "annotations:" with nothing below it. Config
// has null for those, just as for a null that was written out. Each is given as [Handler.ConfigError] takes it.
//
// The API server keeps no such difference, so in a spec with a service account every null counts.
func (h Handler) EmptySettings() (settings [][]string) {
	_, owned := h.Owner()
	var visit func(n *node, setting []string)
	visit = func(n *node, setting []string) {
		if n.isNull() && (n.text == "" || owned) && len(setting) > 0 {
			settings = append(settings, slices.Clone(setting))
		}
		for _, key := range n.keys {
			visit(n.fields[key], append(setting, key))
		}
		for i, item := range n.items {
			visit(item, append(setting, strconv.Itoa(i)))
		}
	}
	if h.source != nil {
		if config, found := h.source.find(h.entry.field("config")); found {
			visit(config, nil)
		}
	}
	return settings
}

// WatchError is [Handler.ConfigError] for a setting of the watch at an index of Watches.
func (s *Spec) WatchError(index int, err error, setting ...string) error {
	for _, part := range s.parts {
		if index < len(part.Watches) {
			return part.WatchError(index, err, setting...)
		}
		index -= len(part.Watches)
	}
	return placeError(s.source, top.field("watches").item(index), setting, err)
}

func placeError(s *source, at *path, setting []string, err error) error {
	if err == nil {
		return nil
	}
	ps := newProblems(s)
	for _, key := range setting {
		if index, notNumber := strconv.Atoi(key); notNumber == nil && index >= 0 && !ps.source.isMapping(at) {
			at = at.item(index)
		} else {
			at = at.field(key)
		}
	}
	ps.record(ps.source.line(at), at, err)
	return ps.list[0]
}

func (s *source) isMapping(p *path) bool {
	n, exact := s.find(p)
	return exact && n.kind == yaml.MappingNode
}
