package expression

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// within fails the test if f allocates more than this many MiB in all. Unlike time, that does not depend on the machine.
func within(t *testing.T, mebibytes uint64, what string, f func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	if got := (after.TotalAlloc - before.TotalAlloc) >> 20; got > mebibytes {
		t.Errorf("%.80s allocated %d MiB, want at most %d", what, got, mebibytes)
	}
}

func nest(before, inner, after string, times int) string {
	return strings.Repeat(before, times) + inner + strings.Repeat(after, times)
}

func TestCompilingIsBounded(t *testing.T) {
	const tooDeep = "nest deeper than the limit of 24"
	unifying := "true"
	for i := range 20 {
		unifying = fmt.Sprintf("[].all(v%d, v%d == {v%d: v%d} && %s)", 20-i, 19-i, 20-i, 20-i, unifying)
	}
	tree := "1"
	for range 11 {
		tree = "{" + tree + ":" + tree + "}"
	}
	for expr, want := range map[string]string{
		nest("", "[1]", ".map(x,{x:x})", 26) + ".size() > 0":                tooDeep,
		nest("[", "1", "]", 200) + ".size() > 0":                            tooDeep,
		nest("{1:", "1", "}", 200) + ".size() > 0":                          tooDeep,
		nest("optional.of(", "1", ")", 200) + ".hasValue()":                 tooDeep,
		nest("type(", "1", ")", 200) + " == int":                            tooDeep,
		nest("(", "true", ")", 8000):                                        "recursion",
		nest("", "object.?a", ".optMap(x,x)", 100):                          "limit",
		"''.matches('" + strings.Repeat("a{1000}", 2000) + "')":             "100000 instructions",
		"''.matches(r'(?i)" + strings.Repeat(`[B-\x{1E942}]`, 1200) + "')":  "100000 instructions",
		"''.matches('(?si)" + strings.Repeat("[B-\U0001E942]", 1200) + "')": "100000 instructions",
		"''.matches('(?i)^[а-яà-ÿ]+$')":                                     "",
		// These are within the limits, and their types would still double at each step.
		nest("", "[1]", ".map(x,{x:x})", 21) + ".size() > 0":                             "",
		nest("", "[{}]", ".map(m,[].exists(x,m[x]==x)?{1:m}:{1:m})", 18) + ".size() > 0": "",
		"[].all(v0, " + unifying + ")":                                                   "",
		"[" + tree + "]" + strings.Repeat("+[]", 200) + " != []":                         "",
		// Long chains are not nesting.
		"object" + strings.Repeat(".replace('a', 'b')", 100) + strings.Repeat(" + 'a'", 100) + " != ''": "",
	} {
		within(t, 200, expr, func() {
			if _, err := Compile(expr, "object"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("Compile(%.60q) = %v, want %q", expr, err, want)
			}
		})
	}
}

func large() map[string]any {
	text := strings.Repeat("a", 30_000)
	return map[string]any{"object": map[string]any{
		"text": text, "mebibyte": strings.Repeat("a", 1<<20), "pattern": strings.Repeat("a{1000}", 2000),
		"list": slices.Repeat([]any{"a"}, 30_000), "doubles": slices.Repeat([]any{1e308}, 200_000),
		"map": map[string]any{"a": text},
	}}
}

// untimed is [ShareLimits] with no limit on time, so that the machine's speed does not decide which limit is reached.
func untimed(vars Vars) Vars {
	ShareLimits(vars)[budgetVariable].(*budget).time = 24 * time.Hour
	return vars
}

func TestEvaluationIsBounded(t *testing.T) {
	const built, call = "built more than its limit of 32 MiB", "would build or compare more than the limit of 32 MiB"
	for expr, want := range map[string]string{
		"object.text.replace('a', object.text) != ''":                                                            call,
		"object.text.replace('', object.text, -1) != '' || true":                                                 call,
		"object.list.join(object.text) != ''":                                                                    call,
		"(object.mebibyte + object.mebibyte + object.mebibyte).split('') != []":                                  call,
		"'%s'.format([object.doubles]) != ''":                                                                    call,
		"object.mebibyte.indexOf(object.text + 'b') > 0":                                                         call,
		"object.mebibyte.lastIndexOf(object.text + 'b') > 0":                                                     call,
		"object.mebibyte.matches('a{1000}b')":                                                                    call,
		"lists.range(9223372036854775807) != []":                                                                 call,
		"object.list.distinct() != []":                                                                           call,
		"sets.intersects(object.list, object.doubles)":                                                           call,
		"object.list.hasAny(object.doubles)":                                                                     call,
		"object.doubles.sort() != []":                                                                            call,
		"fromJSON(object.mebibyte + object.mebibyte + object.mebibyte + object.mebibyte + object.mebibyte) != 1": call,
		nest("toJSON(", "[toJSON(object.list)]", ")", 12) + " != ''":                                             call,
		"object.text.findAll('a.*b|a|c{1000}') != []":                                                            call,
		"object.mebibyte.find('a{1000}b') != ''":                                                                 call,
		"toYAML(object.doubles) != ''":                                                                           call,
		"cel.bind(u, url('/' + object.mebibyte), object.list.map(x, u)) != []":                                   built,
		"matches('a', object.pattern)":                                                                           "100000 instructions",
		"'a'.matches(object.mebibyte)":                                                                           "16 KiB",
		nest("", "[object.text]", ".map(x, x + x)", 20) + " != []":                                               built,
		nest("", "[object.list]", ".map(x, x + x)", 20) + " != []":                                               built,
		nest("", "[1]", ".map(x, [x, x, x, x, x, x, x, x])", 20) + " != []":                                      built,
		nest("", "[1]", ".map(x, {1: x, 2: x, 3: x, 4: x})", 20) + " != []":                                      built,
		nest("", "object.?text", ".optMap(x, x + x + x + x + x + x)", 5) + ".hasValue()":                         built,
		"object.list.map(x, object.text).join() != ''":                                                           built,
		"object.list.map(x, '" + strings.Repeat("a", 10_000) + "').join() != ''":                                 built,
		"object.list.map(x, [x" + strings.Repeat(",0", 5000) + "]) != []":                                        built,
		"object.list.map(x, google.protobuf.ListValue{values: [object.text]}) != []":                             built,
		"object.list.all(x, size(bytes(object.mebibyte)) > 0)":                                                   built,
	} {
		rule, err := Compile(expr, "object")
		if err != nil {
			t.Errorf("%.80s: %v", expr, err)
			continue
		}
		vars := untimed(large())
		within(t, 128, expr, func() {
			if _, err := rule.Bool(vars); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.80s: got %v, want %q", expr, err, want)
			}
		})
	}
}

func TestEvaluationEndsAtItsDeadline(t *testing.T) {
	rule, err := Compile("object.list.all(x, object.map == object.map)", "object")
	if err != nil {
		t.Fatal(err)
	}
	vars := large()
	vars[budgetVariable] = &budget{bytes: maxBuiltBytes} // It has no time left.
	if _, err := rule.Bool(vars); err == nil || !strings.Contains(err.Error(), "longer than its limit of 5s") {
		t.Errorf("got %v", err)
	}
}

func TestSharedLimitsEndManyCheapEvaluations(t *testing.T) {
	e, err := Compile("object.mebibyte + 'a'", "object")
	if err != nil {
		t.Fatal(err)
	}
	vars := untimed(large())
	for range 40 {
		_, err = e.Value(vars)
	}
	if !errors.Is(err, ErrLimit) {
		t.Errorf("after building 40 MiB: %v", err)
	}
	vars[budgetVariable] = &budget{bytes: maxBuiltBytes, time: maxTime}
	if _, err := e.Value(vars); err != nil {
		t.Fatal(err)
	}
	if _, err := e.Value(vars); !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), "together") {
		t.Errorf("with no cost left: %v", err)
	}
}

func TestLargeInputsAreNotChargedForBeingRead(t *testing.T) {
	for _, expr := range []string{
		"object.list.all(x, size(object.list) > 0 && object.?doubles.orValue([]).size() > 0 && x in ['a', 'b'])",
		"object.list.map(x, x == 'a', x + 'b').join(',').split(',').size() == 30000",
		"object.mebibyte.matches('^[a-z]+$') && !'b'.matches(object.list[0]) && object == object",
		"object.text.replace('a', object.text, 2).size() == 89998 && object.text.indexOf('aa', 5) == 5",
		"'%s %d'.format([object.mebibyte, 1]).endsWith('a 1') && ['a', 'b'].join() == 'ab'",
		"{object.list[0]: 1}.a == 1 && object.?text.optMap(x, x.size()) == optional.of(30000)",
	} {
		rule, err := Compile(expr, "object")
		if err != nil {
			t.Fatalf("%s: %v", expr, err)
		}
		if got, err := rule.Bool(untimed(large())); !got || err != nil {
			t.Errorf("%s = %v, %v", expr, got, err)
		}
	}
}

// TestEveryFunctionIsBounded calls each overload of the environment with large arguments, so it also covers
// functions that are added later.
func TestEveryFunctionIsBounded(t *testing.T) {
	env, err := baseEnv()
	if err != nil {
		t.Fatal(err)
	}
	samples := map[types.Kind][]string{
		types.StringKind: {"object.text", "'a'"}, types.BytesKind: {"bytes(object.text)"},
		types.IntKind: {"100000000"}, types.UintKind: {"100000000u"}, types.DoubleKind: {"1e308"}, types.BoolKind: {"true"},
		types.MapKind: {"object.map"}, types.OpaqueKind: {"object.?list"},
		types.TimestampKind: {"timestamp(0)"}, types.DurationKind: {"duration('1s')"},
	}
	vars, called := large(), 0
	for name, function := range env.Functions() {
		if _, isOperator := operators.FindReverse(name); isOperator || strings.ContainsAny(name, "@_") {
			continue
		}
		for _, overload := range function.OverloadDecls() {
			calls := [][]string{nil}
			for _, argType := range overload.ArgTypes() {
				choices := samples[argType.Kind()]
				switch {
				case argType == quantityType:
					choices = []string{"quantity('1e308')"}
				case argType == urlType:
					choices = []string{"url('/?' + object.text)"}
				case argType == semverType:
					choices = []string{"semver('1.0.0-' + object.list.join('.'))"}
				case choices == nil:
					choices = []string{"object.list"}
				}
				var longer [][]string
				for _, args := range calls {
					for _, choice := range choices {
						longer = append(longer, append(slices.Clone(args), choice))
					}
				}
				calls = longer
			}
			for _, args := range calls {
				expr := name + "(" + strings.Join(args, ", ") + ")"
				if overload.IsMemberFunction() {
					expr = args[0] + "." + name + "(" + strings.Join(args[1:], ", ") + ")"
				}
				rule, err := Compile("dyn("+expr+") == null", "object")
				if err != nil {
					continue // A literal such as int('a') is refused before it can run.
				}
				called++
				within(t, 64, expr, func() { _, _ = rule.Bool(vars) })
			}
		}
	}
	if called < 100 {
		t.Errorf("only %d calls were made", called)
	}
}

func BenchmarkEval(b *testing.B) {
	rule, err := Compile("oldObject == null || object.status.phase != oldObject.status.phase", "object", "oldObject")
	if err != nil {
		b.Fatal(err)
	}
	object := map[string]any{"status": map[string]any{"phase": "Running"}}
	for b.Loop() {
		_, _ = rule.Bool(map[string]any{"object": object, "oldObject": object})
	}
}
