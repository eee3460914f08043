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
