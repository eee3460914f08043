package expression

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestCompileRefuses(t *testing.T) {
	for expr, want := range map[string]string{
		" ":                           "empty",
		"1 + 1":                       "yields int",
		"objet.x":                     "column 1 of the expression: undeclared reference to 'objet'",
		"sha265(object) == ''":        "did you mean 'sha256'?",
		"true &&\n(":                  "line 2",
		"object.x.matches('(')":       "matches",
		strings.Repeat("true||", 3e3): "the limit is",
	} {
		if _, err := CompileBool(expr, "object"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("Compile(%.20q) = %v, want one line with %q", expr, err, want)
		}
	}
}

func TestEval(t *testing.T) {
	const secret = "hunter2"
	object := map[string]any{"n": int64(2), "password": secret, "list": make([]any, 200)}
	for name, status := range map[string]map[string]any{
		"rolledOut": {"observedGeneration": int64(2)},
		"stale":     {"observedGeneration": int64(1)},
		"failing":   {"conditions": []any{map[string]any{"type": "Ready", "status": "False"}}},
	} {
		object[name] = map[string]any{"kind": "Widget", "metadata": map[string]any{"generation": int64(2)}, "status": status}
	}
	for _, c := range []struct {
		expr    string
		want    bool
		wantErr string
	}{
		{expr: "old == null && none == null", want: true},
		{expr: "object.n > 1.5", want: true},
		{expr: " ${object.n == {'}': 2}['}']}\n", want: true},
		{expr: "[[1]].all(lists, lists.size() == 1) && ['a'].all(math, math.startsWith('a'))", want: true},
		{expr: "object['a/b'] == 1", wantErr: "no such key: a/b"},
		{expr: "fromJSON(object.password)", wantErr: "not JSON"},
		{expr: "quantity(object.password).sign() == 1", wantErr: "not a quantity"},
		{expr: "{object.password: 1}.transformMapEntry(k, v, {k: v}).size() == 1", want: true},
		{expr: "ready(object.rolledOut) && !ready(object.stale) && !ready(object.failing)", want: true},
		{expr: "ready(object.list)", wantErr: "not a whole object"},
		{expr: "object.?spec.?paused.orValue(false)"},
		{expr: "object.password.upperAscii().startsWith('H')", want: true},
		{expr: "object.spec.paused", wantErr: "no such key: spec"},
		{expr: "object.password", wantErr: "yields string"},
		{expr: "object[object.password]", wantErr: "no such key"},
		{expr: "timestamp(object.password) > timestamp(0)", wantErr: "of the expression"},
		{expr: "'a'.matches(object.password + '(')", wantErr: "of the expression"},
		{expr: "object.list.all(a, object.list.all(b, object.list.all(c, a == c)))", wantErr: "cost limit"},
	} {
		rule, err := Compile(c.expr, "object", "old", "none")
		if err != nil {
			t.Fatalf("%s: %v", c.expr, err)
		}
		got, err := rule.Bool(map[string]any{"object": object, "old": map[string]any(nil), "none": nil})
		if got != c.want || (err != nil) != (c.wantErr != "") {
			t.Errorf("%s = %v, %v", c.expr, got, err)
		} else if err != nil && (!strings.Contains(err.Error(), c.wantErr) || strings.Contains(err.Error(), secret)) {
			t.Errorf("%s: error %q, want %q and no data", c.expr, err, c.wantErr)
		}
	}
}

func TestResults(t *testing.T) {
	labels := map[string]any{}
	for _, key := range "qwertyuiopasdfghjklzxcvbnm" {
		labels[string(key)] = string(key)
	}
	vars := Vars{"object": map[string]any{"labels": labels, "memory": "1Gi", "names": []any{"b", "a", "b"}}}
	for source, want := range map[string]any{
		"object.labels.map(k, k).join()":              "abcdefghijklmnopqrstuvwxyz",
		"object.labels.transformList(k, v, v).join()": "abcdefghijklmnopqrstuvwxyz",
		"object.names.distinct().sort()":              []any{"a", "b"},
		"object.names.sortBy(n, n)[0]":                "a",
		"sets.contains(object.names, ['a'])":          true,
		"cel.bind(n, 2, math.greatest(n, 1))":         int64(2),
		"string(base64.decode('aGk='))":               "hi",
		"toJSON({'b': [1, 2.5, null], 'a': '<é>'})":   `{"a":"<é>","b":[1,2.5,null]}`,
		"sha256({'b': 1, 'a': 2.0})":                  "d3626ac30a87e6f7a6428233b3c68299976865fa5508e4267c5415c76af7a772",
		`fromJSON('{"n": [1, 1.5]}')`:                 map[string]any{"n": []any{int64(1), 1.5}},
		"{'a': object.?none, 'b': [object.?none]}":    map[string]any{"b": []any{}},
		"object.?none":                                nil,
		"timestamp(0) + duration('1h')":               time.Unix(3600, 0),
		"duration('1h')":                              time.Hour,
		"quantity(object.memory).add('1Gi')":          resource.MustParse("2Gi"),
		"string(quantity(0.5))":                       "500m",
		"quantity('1.5Gi').asInteger()":               int64(3 << 29),
		"quantity(1).isGreaterThan(quantity('900m'))": true,
	} {
		e, err := Compile(source, "object")
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		if got, err := e.Eval(vars); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s = %#v, %v; want %#v", source, got, err, want)
		}
	}
}

func TestOnlyAbsenceIsMissing(t *testing.T) {
	for source, want := range map[string]bool{
		"object.none": true, "object.list[0]": true, "object.?none.value()": true, "object.null.x": true,
		"object.list + 1": false, "1 / size(object.list)": false,
	} {
		e, err := Compile(strings.ReplaceAll(source, ".null", "['null']"), "object")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := e.Eval(Vars{"object": map[string]any{"list": []any{}, "null": nil}}); err == nil || errors.Is(err, ErrMissing) != want {
			t.Errorf("%s: %v; want missing = %v", source, err, want)
		}
	}
}

func TestPaths(t *testing.T) {
	for source, want := range map[string]string{
		"object.spec.replicas + object.spec.replicas":         "[object.spec.replicas]",
		"has(object.a.b) && object.?c[?'d'].e.hasValue()":     "[object.a.b object.c.d.e]",
		"object.a.b + object['a.b']":                          "[object.a.b object.a.b]",
		"object.a[item.key].b + object.a[0].c":                "[item.key object.a[*].b object.a[*].c]",
		"object.?list.orValue([]).map(c, c.image)":            "[object.list object.list[*].image]",
		"object.l.filter(c, c.on)[0].id":                      "[object.l object.l[*].on object.l[*] object.l[*].id]",
		"object.l.map(c, c.on, c.to)[0].id":                   "[object.l object.l[*].on object.l[*].to]",
		"object.m.all(k, v, v.ready && k.x)":                  "[object.m object.m[*].ready]",
		"[1].all(object, object.hidden == .object.seen)":      "[object.seen]",
		"cel.bind(s, object.spec, s.a) + sha256(item)":        "[object.spec object.spec.a item]",
		"math.abs(object.x) + size({item.k: [object.inner]})": "[object.x item.k object.inner]",
	} {
		e, err := Compile(source, "object", "item")
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if got := fmt.Sprint(e.Paths()); got != want {
			t.Errorf("%s selects %s, want %s", source, got, want)
		}
	}
}

func TestText(t *testing.T) {
	const omitted = "(left out)"
	vars := Vars{"o": map[string]any{"n": int64(3), "s": "${o.n}: x", "m": map[string]any{"a": true}}}
	for source, want := range map[string]any{
		"":                        "",
		"a $ {b} $$ $${c} $":      "a $ {b} $$ ${c} $",
		"${o.n}":                  int64(3),
		"${o.m}":                  map[string]any{"a": true},
		"${o.s}":                  "${o.n}: x",
		"${null}":                 nil,
		"${o.n}${o.m.a}-${0.5}":   "3true-0.5",
		"$${${o.n}}":              "${3}",
		`${{'}': "\"}"}['}']}`:    `"}`,
		`${r'\'}${'''it's}'''}`:   `\it's}`,
		"${o.n // it's }\n}":      int64(3),
		"${timestamp(0)} ${b'a'}": "1970-01-01T00:00:00Z YQ==",
		"${o.?none}":              omitted,
		"a-${o.?none}":            omitted,
		"a ${o.n":                 errors.New("not closed"),
		"a ${}":                   errors.New("empty"),
		"a ${p.n}":                errors.New("${p.n}: at column 1"),
		"a ${o.m}":                errors.New("yields map"),
		"${1.0 / 0.0}":            errors.New("not finite"),
	} {
		var got any
		text, err := CompileText(source, "o")
		if err == nil {
			var present bool
			if got, present, err = text.Eval(vars); !present {
				got = omitted
			}
		}
		if wantErr, fails := want.(error); fails {
			if err == nil || !strings.Contains(err.Error(), wantErr.Error()) {
				t.Errorf("%s: error %v, want %q", source, err, wantErr)
			}
		} else if err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s = %#v, %v; want %#v", source, got, err, want)
		}
	}
}

// FuzzTextNeverQuotesAValue also finds the expressions that make compiling or evaluating panic.
func FuzzTextNeverQuotesAValue(f *testing.F) {
	for _, seed := range []string{
		"a${o[o.s]}", "${int(o.s)}", "${fromJSON(o.s)}", "${{o.s: 1, o.s: 2}}", "${[o.s, 1].sort()}", "${base64.decode(o.s + '!')}",
		"${quantity(1).add(o.s)}", "${'%d'.format([o.s])}", "${o.map(k, o[k]).slice(2, 1)}", "$${${'''}", "${r'",
	} {
		f.Add(seed)
	}
	const secret = "hunter2"
	f.Fuzz(func(t *testing.T, source string) {
		text, err := CompileText(source, "o")
		if err != nil || strings.Contains(source, secret) {
			return
		}
		if _, _, err := text.Eval(Vars{"o": map[string]any{"s": secret}}); err != nil && strings.Contains(err.Error(), secret) {
			t.Errorf("%s: %v", source, err)
		}
	})
}
