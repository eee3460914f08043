package expression

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Text is a string in which each ${…} is an expression, and $${ is a literal ${. It is safe for concurrent use.
type Text struct {
	// literals has the text before, between and after the expressions.
	literals    []string
	expressions []*Expression
}

// CompileText checks the expressions in source, as [Compile] does.
func CompileText(source string, vars ...string) (*Text, error) {
	t := &Text{}
	var literal strings.Builder
	for {
		before, after, found := strings.Cut(source, "${")
		if escaped, ok := strings.CutSuffix(before, "$"); ok && found {
			literal.WriteString(escaped + "${")
			source = after
			continue
		}
		t.literals = append(t.literals, literal.String()+before)
		if !found {
			return t, nil
		}
		end := closingBrace(after)
		if end < 0 {
			return nil, errors.New("a ${ is not closed; write $${ for a literal ${")
		}
		e, err := Compile(after[:end], vars...)
		if err != nil {
			return nil, fmt.Errorf("${%s}: %w", abbreviate(after[:end]), err)
		}
		t.expressions, source = append(t.expressions, e), after[end+1:]
		literal.Reset()
	}
}

func abbreviate(source string) string {
	const shown = 60
	runes := []rune(strings.Join(strings.Fields(source), " "))
	if len(runes) > shown {
		return string(runes[:shown]) + "…"
	}
	return string(runes)
}

// unwrap returns what is inside a source that is one ${…}, and any other source as it is.
func unwrap(source string) string {
	if inner, ok := strings.CutPrefix(strings.TrimSpace(source), "${"); ok && inner != "" && closingBrace(inner) == len(inner)-1 {
		return inner[:len(inner)-1]
	}
	return source
}

// closingBrace returns the index of the first } that closes nothing in source, outside strings and comments, or -1.
func closingBrace(source string) int {
	depth := 0
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '{':
			depth++
		case c == '}' && depth == 0:
			return i
		case c == '}':
			depth--
		case c == '"' || c == '\'':
			i = endOfString(source, i)
		case strings.HasPrefix(source[i:], "//"):
			comment, _, _ := strings.Cut(source[i:], "\n")
			i += len(comment)
		}
	}
	return -1
}

// endOfString returns the index of the last quote of the CEL string whose first quote is at start.
func endOfString(source string, start int) int {
	quote := source[start : start+1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(source[start:], triple) {
		quote = triple
	}
	raw := start > 0 && (source[start-1] == 'r' || source[start-1] == 'R')
	for i := start + len(quote); i < len(source); i++ {
		if strings.HasPrefix(source[i:], quote) {
			return i + len(quote) - 1
		}
		if source[i] == '\\' && !raw {
			i++
		}
	}
	return len(source)
}

// Literal returns the text, if it has no expression.
func (t *Text) Literal() (text string, ok bool) { return t.literals[0], len(t.expressions) == 0 }

// Paths lists the paths of every expression. See [Expression.Paths].
func (t *Text) Paths() []Path {
	var paths []Path
	for _, e := range t.expressions {
		paths = append(paths, e.Paths()...)
	}
	return paths
}

// Eval returns the value of a text that is just one expression, as [JSON] does, and otherwise the parts joined as a string.
// If an expression yields an empty optional, there is no value and present is false.
func (t *Text) Eval(vars Vars) (value any, present bool, err error) {
	var joined strings.Builder
	for i, e := range t.expressions {
		out, err := e.Value(vars)
		if err != nil {
			return nil, false, err
		}
		if out, present = unwrapOptional(out); !present {
			return nil, false, nil
		}
		if value, err = JSON(out); err != nil || len(t.expressions) == 1 && t.literals[0] == "" && t.literals[1] == "" {
			return value, err == nil, err
		}
		joined.WriteString(t.literals[i])
		switch value := value.(type) {
		case string:
			joined.WriteString(value)
		case int64, bool:
			fmt.Fprint(&joined, value)
		case float64:
			joined.WriteString(strconv.FormatFloat(value, 'f', -1, 64))
		default:
			return nil, false, fmt.Errorf("the expression yields %s, which cannot be joined to text; toJSON() makes text of any value", out.Type().TypeName())
		}
		if joined.Len() > maxBuiltBytes {
			return nil, false, limitError(fmt.Sprintf("the text is longer than its limit of %d MiB", maxBuiltBytes>>20))
		}
	}
	return joined.String() + t.literals[len(t.expressions)], true, nil
}
