package watchconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// path is the location of a value in a spec, such as watches[0].name. The nil path is the top of the spec.
type path struct {
	parent *path
	key    string
	// index is negative for a key.
	index int
}

var top *path

func (p *path) field(key string) *path { return &path{parent: p, key: key, index: -1} }
func (p *path) item(index int) *path   { return &path{parent: p, index: index} }

var plainKey = regexp.MustCompile(`^[\w-]{1,64}$`)

func (p *path) String() string {
	switch {
	case p == nil:
		return ""
	case p.index >= 0:
		return fmt.Sprintf("%s[%d]", p.parent, p.index)
	case !plainKey.MatchString(p.key):
		return fmt.Sprintf("%s[%s]", p.parent, quote(p.key))
	case p.parent == nil:
		return p.key
	}
	return p.parent.String() + "." + p.key
}

// quote keeps a user's text short and on one line.
func quote(s string) string {
	const limit = 80
	if len(s) > limit {
		return strconv.Quote(strings.ToValidUTF8(s[:limit], "")) + "..."
	}
	return strconv.Quote(s)
}

// source is the file that a spec came from.
type source struct {
	file string
	root *node
	// unnumbered says that the lines are not those of any file.
	unnumbered bool
}

// line returns the line of the value at p. It is zero if the spec was built in Go or could not be parsed.
func (s *source) line(p *path) int {
	n, _ := s.find(p)
	return n.line
}

// find returns the value at p, or its nearest ancestor if the file does not have it. With no file, the top is empty.
func (s *source) find(p *path) (n *node, exact bool) {
	if p == nil {
		return cmp.Or(s.root, &node{}), true
	}
	n, exact = s.find(p.parent)
	switch {
	case !exact:
	case p.index < 0 && n.fields[p.key] != nil:
		return n.fields[p.key], true
	case p.index >= 0 && p.index < len(n.items):
		return n.items[p.index], true
	}
	return n, false
}

// problem is one thing wrong with a spec.
type problem struct {
	file  string
	line  int
	field string
	err   error
}

func (p *problem) Unwrap() error { return p.err }

func (p *problem) Error() string {
	var place string
	switch {
	case p.file != "" && p.line > 0:
		place = fmt.Sprintf("%s:%d: ", p.file, p.line)
	case p.file != "":
		place = p.file + ": "
	case p.line > 0:
		place = fmt.Sprintf("line %d: ", p.line)
	}
	if p.field != "" {
		place += p.field + ": "
	}
	return place + p.err.Error()
}

const maxProblems = 100

// problems collects what is wrong with a spec, and finds the line of each.
type problems struct {
	source *source
	list   []*problem
	// reported holds the fields that already have an error. Further errors in or below them are only consequences, and are dropped.
	reported map[string]bool
}

func newProblems(s *source) *problems {
	return &problems{source: cmp.Or(s, &source{}), reported: map[string]bool{}}
}

func (ps *problems) add(at *path, format string, args ...any) {
	ps.addAt(ps.source.line(at), at, format, args...)
}

func (ps *problems) addAt(line int, at *path, format string, args ...any) {
	if len(ps.list) > maxProblems {
		return
	}
	for p := at; p != nil; p = p.parent {
		if ps.reported[p.String()] {
			return
		}
	}
	ps.reported[at.String()] = true
	ps.record(line, at, fmt.Errorf(format, args...))
}

func (ps *problems) record(line int, at *path, err error) {
	if ps.source.unnumbered {
		line = 0
	}
	ps.list = append(ps.list, &problem{file: ps.source.file, line: line, field: at.String(), err: err})
}

// err joins the problems in the order of the file. It is nil if there are none.
func (ps *problems) err() error {
	slices.SortStableFunc(ps.list, func(a, b *problem) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, p := range ps.list {
		if len(errs) == maxProblems {
			errs = append(errs, fmt.Errorf("stopped after %d problems", maxProblems))
			break
		}
		errs = append(errs, p)
	}
	return errors.Join(errs...)
}
