package celrule

import (
	"strings"
	"testing"
)

func TestCompileRefuses(t *testing.T) {
	for expr, want := range map[string]string{
		" ":                           "empty",
		"1 + 1":                       "yields int",
		"objet.x":                     "column 1 of the rule: undeclared reference to 'objet'",
		"true &&\n(":                  "line 2",
		"object.x.matches('(')":       "matches",
		strings.Repeat("true||", 3e3): "the limit is",
	} {
		if _, err := Compile(expr, "object"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("Compile(%.20q) = %v, want one line with %q", expr, err, want)
		}
	}
}

func TestEval(t *testing.T) {
	const secret = "hunter2"
	object := map[string]any{"n": int64(2), "password": secret, "list": make([]any, 200)}
	for _, c := range []struct {
		expr    string
		want    bool
		wantErr string
	}{
		{expr: "old == null && none == null", want: true},
		{expr: "object.n > 1.5", want: true},
		{expr: "object.?spec.?paused.orValue(false)"},
		{expr: "object.password.upperAscii().startsWith('H')", want: true},
		{expr: "object.spec.paused", wantErr: "no such key: spec"},
		{expr: "object.password", wantErr: "yields string"},
		{expr: "object[object.password]", wantErr: "no such key"},
		{expr: "timestamp(object.password) > timestamp(0)", wantErr: "of the rule"},
		{expr: "'a'.matches(object.password + '(')", wantErr: "of the rule"},
		{expr: "object.list.all(a, object.list.all(b, object.list.all(c, a == c)))", wantErr: "cost limit"},
	} {
		rule, err := Compile(c.expr, "object", "old", "none")
		if err != nil {
			t.Fatalf("%s: %v", c.expr, err)
		}
		got, err := rule.Eval(map[string]any{"object": object, "old": map[string]any(nil), "none": nil})
		if got != c.want || (err != nil) != (c.wantErr != "") {
			t.Errorf("%s = %v, %v", c.expr, got, err)
		} else if err != nil && (!strings.Contains(err.Error(), c.wantErr) || strings.Contains(err.Error(), secret)) {
			t.Errorf("%s: error %q, want %q and no data", c.expr, err, c.wantErr)
		}
	}
}
