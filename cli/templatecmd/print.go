package templatecmd

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/internal/yamltext"
)

// printObjects prints the children as YAML documents, and all else as comments, so that the output can be parsed.
func printObjects(cmd *cobra.Command, changes []template.Change) error {
	var out strings.Builder
	separator := ""
	for _, c := range changes {
		if c.Action == template.Fail {
			cmd.PrintErrln(display.Plain(fmt.Sprintf("%s, %s: %s", c.Handler, c.Object, c.Note)))
			continue
		}
		if c.Action == template.Confirm {
			fmt.Fprintf(&out, "# %s\n# confirm: %s\n", howToConfirm(c), c.Digest)
			continue
		}
		if c.Body != nil {
			out.WriteString(separator)
			separator = "---\n"
		}
		fmt.Fprintf(&out, "# %s\n", display.Plain(fmt.Sprintf("%s, %s: %s", c.Handler, c.Object, headline(c))))
		if err := writeDetails(&out, c, "#   ", ""); err != nil {
			return err
		}
	}
	if len(changes) == 0 {
		cmd.PrintErrln("Nothing would be made or changed. Check that the files hold an object that a watch selects, in the watch's apiVersion.")
	}
	_, err := io.WriteString(cmd.OutOrStdout(), out.String())
	return err
}

// printDiff prints the changes under the object that they are made for, and then counts them.
func printDiff(w io.Writer, changes []template.Change) error {
	var out, confirmations strings.Builder
	changes = slices.DeleteFunc(slices.Clone(changes), func(c template.Change) bool {
		if c.Action == template.Confirm {
			fmt.Fprintf(&confirmations, "\n%s\nconfirm: %s\n", howToConfirm(c), c.Digest)
		}
		return c.Action == template.Confirm
	})
	var actions []template.Action
	counts := map[template.Action]int{}
	for i, c := range changes {
		if i == 0 || c.Handler != changes[i-1].Handler || c.Object != changes[i-1].Object {
			fmt.Fprintf(&out, "%s\n", display.Plain(c.Handler+": "+c.Object))
		}
		fmt.Fprintf(&out, "  %s\n", display.Plain(headline(c)))
		if err := writeDetails(&out, c, "      ", "      "); err != nil {
			return err
		}
		if counts[c.Action]++; !slices.Contains(actions, c.Action) {
			actions = append(actions, c.Action)
		}
	}
	var totals []string
	for _, action := range actions {
		totals = append(totals, fmt.Sprintf("%d %s", counts[action], action))
	}
	if len(changes) == 0 {
		out.WriteString("Nothing would change.\n")
	} else {
		fmt.Fprintf(&out, "\nIn all: %s. Nothing was written.\n", strings.Join(totals, ", "))
	}
	_, err := io.WriteString(w, out.String()+confirmations.String())
	return err
}

// writeDetails writes a change's fields and then its body, with a prefix before each line.
func writeDetails(out *strings.Builder, c template.Change, fieldPrefix, bodyPrefix string) error {
	for _, f := range c.Fields {
		out.WriteString(fieldPrefix + describeField(f) + "\n")
	}
	if c.Body == nil {
		return nil
	}
	document, err := yamltext.Marshal(c.Body)
	for line := range strings.Lines(string(document)) {
		out.WriteString(bodyPrefix + line)
	}
	return err
}

func howToConfirm(c template.Change) string {
	return fmt.Sprintf("To let handler %s delete, add this line to its entry, beside its type:", c.Handler)
}

func headline(c template.Change) string {
	switch at := c.At.Format(time.RFC3339); {
	case c.Action == template.Wait, c.Action == template.Fail:
		return fmt.Sprintf("%s: %s", c.Action, c.Note)
	case c.Action == template.Delete:
		return fmt.Sprintf("delete %s, due since %s", c.Target, at)
	case c.Action == template.Hold && !c.At.IsZero():
		return fmt.Sprintf("hold the deletion of %s, due since %s", c.Target, at)
	case c.Action == template.Hold && c.Note == "":
		return "hold the deletion of " + c.Target
	case c.Action == template.Retain:
		return fmt.Sprintf(`retain %s, which holds data and has no "prune: Delete"`, c.Target)
	case c.Action == template.Schedule:
		return fmt.Sprintf("schedule the deletion of %s for %s", c.Target, at)
	case c.Note != "":
		return fmt.Sprintf("%s %s, %s", c.Action, c.Target, c.Note)
	}
	return fmt.Sprintf("%s %s", c.Action, c.Target)
}

func describeField(f template.FieldChange) string {
	text := func(v any) string {
		const shown = 200
		data, _ := json.Marshal(v) // It was decoded from JSON.
		if len(data) > shown {
			return strings.ToValidUTF8(string(data[:shown]), "") + "…"
		}
		return string(data)
	}
	to := "removed"
	if f.To != nil {
		to = text(f.To)
	}
	if f.From != nil {
		to = text(f.From) + " → " + to
	}
	return display.Plain(f.Path + ": " + to)
}
