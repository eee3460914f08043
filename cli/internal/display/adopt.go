package display

import "io"

// Adoption is one row of the adopt command's result.
type Adoption struct {
	Handler   string `json:"handler"`
	Parent    string `json:"parent"`
	Child     string `json:"child"`
	FormerUID string `json:"formerParentUID"`
}

// Adoptions writes a row for each child.
func Adoptions(w io.Writer, adoptions []Adoption) error {
	var rows [][]string
	for _, a := range adoptions {
		rows = append(rows, []string{a.Handler, a.Parent, a.Child, a.FormerUID})
	}
	var p page
	p.table([]string{"HANDLER", "PARENT", "CHILD", "FORMER PARENT UID"}, rows)
	return p.writeTo(w)
}

// Leftover is one row of the result of release, or of adopt for a renamed handler. A parent with no child has a row of its own.
type Leftover struct {
	Parent string `json:"parent"`
	Child  string `json:"child,omitempty"`
	Action string `json:"action,omitempty"`
}

// Leftovers writes the rows.
func Leftovers(w io.Writer, leftovers []Leftover) error {
	var rows [][]string
	for _, l := range leftovers {
		rows = append(rows, []string{l.Parent, l.Child, l.Action})
	}
	var p page
	p.table([]string{"PARENT", "CHILD", "ACTION"}, rows)
	return p.writeTo(w)
}
