package expression

import (
	"fmt"
	"math/bits"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// superlinear has the functions whose result or time can be many times the size of their arguments. Each entry
// estimates a call in bytes built or compared, and a call over maxBuiltBytes does not start. The receiver is args[0].
//
// TestEveryFunctionIsBounded finds most functions that are missing here.
var superlinear = map[string]func(args []ref.Val) int64{
	"replace": func(args []ref.Val) int64 { return occurrences(args, 3) * length(args[2]) },
	"split":   func(args []ref.Val) int64 { return occurrences(args, 2) * valueBytes },
	"join": func(args []ref.Val) int64 {
		return items(args[0]) * length(args[len(args)-1]) // The separator, if there is one.
	},
	"format":          func(args []ref.Val) int64 { return numbersIn(args[1]) * maxNumberText },
	"indexOf":         search,
	"lastIndexOf":     search,
	overloads.Matches: matching,
	"find":            matching,
	"findAll":         matching,
	"semver":          splitting,
	"isSemver":        splitting,
	"toYAML":          func(args []ref.Val) int64 { return yamlSize(args[0], 0) },
	"fromJSON":        func(args []ref.Val) int64 { return length(args[0]) * valueBytes / 2 }, // As in [0,0,0].
	"toJSON":          func(args []ref.Val) int64 { return sizeOf(args[0]) * int64(len(`\u0000`)) },
	"lists.range": func(args []ref.Val) int64 {
		n, _ := args[0].(types.Int)
		return min(int64(n), maxBuiltBytes) * valueBytes
	},
	"sort":                  sorting,
	"@sortByAssociatedKeys": sorting,
	"distinct":              func(args []ref.Val) int64 { return allPairs(args) / 2 },
	"sets.contains":         allPairs,
	"sets.equivalent":       allPairs,
	"sets.intersects":       allPairs,
	"hasAll":                allPairs,
	"hasAny":                allPairs,
	"hasExactly":            allPairs,
	"hasOnly":               allPairs,
}

// sorting estimates a sort by the keys in the last argument.
func sorting(args []ref.Val) int64 {
	keys := args[len(args)-1]
	return sizeOf(keys) * int64(bits.Len64(uint64(items(keys))))
}

// allPairs estimates comparing each item of the first argument with each item of the last.
func allPairs(args []ref.Val) int64 {
	a, b := args[0], args[len(args)-1]
	return min(sizeOf(a)*items(b), sizeOf(b)*items(a))
}

// maxNumberText is the length of the largest double, formatted with the highest precision that CEL allows.
const maxNumberText = 309 + 100

func search(args []ref.Val) int64 { return length(args[0]) * length(args[1]) }

func splitting(args []ref.Val) int64 { return length(args[0]) * valueBytes }

// yamlSize allows for an escape or an indented line at each character, and for what the encoder holds for each value.
func yamlSize(v ref.Val, depth int64) int64 {
	const perValue = 1 << 10
	v, _ = unwrapOptional(v)
	container, ok := v.(traits.Iterable)
	if !ok {
		return perValue + sizeOf(v)*(int64(len(`\x00`))+2*depth)
	}
	size := perValue + 2*depth
	for it := container.Iterator(); it.HasNext() == types.True && size <= maxBuiltBytes; {
		item := it.Next()
		if m, isMap := v.(traits.Mapper); isMap {
			size += yamlSize(m.Get(item), depth+1)
		}
		size += yamlSize(item, depth+1)
	}
	return size
}

func matching(args []ref.Val) int64 { return match(args[0], regexSize(text(args[1]))) }

// match allows four steps for each byte of the limit, because few patterns come near their worst case.
func match(subject ref.Val, regexSize int) int64 {
	if regexSize > maxRegexSize {
		cancel("a regular expression is over the limit of %d KiB or %d instructions", maxLength>>10, maxRegexSize)
	}
	return length(subject) * int64(regexSize) / 4
}

// guard returns a call that does what the given one does, after checking its estimate.
func guard(env *cel.Env, call interpreter.InterpretableCall) (interpreter.InterpretableCall, error) {
	name, estimate := call.Function(), superlinear[call.Function()]
	run, err := implementation(env, call)
	if err != nil {
		return nil, err
	}
	if pattern, ok := call.Args()[min(1, len(call.Args())-1)].(interpreter.InterpretableConst); ok && patternFunctions[name] != nil {
		source, size := text(pattern.Value()), regexSize(text(pattern.Value()))
		estimate = func(args []ref.Val) int64 { return match(args[0], size) }
		if run, err = precompile(name, source); err != nil {
			return nil, err
		}
	}
	return interpreter.NewCall(call.ID(), name, call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val {
		if estimate(args) > maxBuiltBytes {
			cancelCall(name)
		}
		return run(args...)
	}), nil
}

func cancelCall(name string) {
	cancel("%s would build or compare more than the limit of %d MiB", name, maxBuiltBytes>>20)
}

// implementation finds the overload that the type checker chose, or else the one that chooses at run time.
func implementation(env *cel.Env, call interpreter.InterpretableCall) (functions.FunctionOp, error) {
	bindings, err := env.Functions()[call.Function()].Bindings()
	if err != nil {
		return nil, err
	}
	for _, name := range []string{call.OverloadID(), call.Function()} {
		if i := slices.IndexFunc(bindings, func(o *functions.Overload) bool { return o.Operator == name }); i >= 0 {
			return func(args ...ref.Val) ref.Val { return invoke(bindings[i], args) }, nil
		}
	}
	return nil, fmt.Errorf("%s has no implementation", call.Function())
}

func invoke(o *functions.Overload, args []ref.Val) ref.Val {
	switch {
	case !args[0].Type().HasTrait(o.OperandTrait):
		return types.NoSuchOverloadErr()
	case len(args) == 1 && o.Unary != nil:
		return o.Unary(args[0])
	case len(args) == 2 && o.Binary != nil:
		return o.Binary(args[0], args[1])
	}
	return o.Function(args...)
}

// regexSize estimates the instructions of a pattern without compiling it, which writes out every repetition.
// It is zero for an invalid pattern, which the caller goes on to report.
func regexSize(pattern string) int {
	folding := foldingSize(pattern)
	if len(pattern) > maxLength || folding > maxRegexSize {
		return maxRegexSize + 1
	}
	var size func(*syntax.Regexp) int
	size = func(re *syntax.Regexp) int {
		n := 1
		if re.Op == syntax.OpLiteral {
			n = len(re.Rune)
		}
		for _, sub := range re.Sub {
			n += size(sub)
		}
		return n * max(re.Min, re.Max, 1)
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return size(re) + folding
}

var (
	ignoresCase = regexp.MustCompile(`\(\?[msU]*i`)
	// rangeEnd matches the end of a character range that goes beyond ASCII.
	rangeEnd = regexp.MustCompile(`-(?:\\x\{([[:xdigit:]]+)\}|([^[:ascii:]]))`)
)

// foldingSize accounts for case-insensitive ranges, which Go parses one character at a time: a thousand wide ones
// take seconds. It counts 64 characters as one instruction.
func foldingSize(pattern string) (size int) {
	if !ignoresCase.MatchString(pattern) {
		return 0
	}
	for _, end := range rangeEnd.FindAllStringSubmatch(pattern, maxLength) {
		last, _ := utf8.DecodeRuneInString(end[2])
		if code, err := strconv.ParseInt(end[1], 16, 32); err == nil {
			last = rune(code)
		}
		size += int(last) / 64
	}
	return size
}

// occurrences counts args[1] in args[0], up to the limit that the call may have at that index.
func occurrences(args []ref.Val, limitIndex int) int64 {
	n := int64(strings.Count(text(args[0]), text(args[1])))
	if limitIndex < len(args) {
		if limit, ok := args[limitIndex].(types.Int); ok && limit >= 0 {
			return min(n, int64(limit))
		}
	}
	return n
}

func numbersIn(v ref.Val) (n int64) {
	switch v := v.(type) {
	case types.Int, types.Uint, types.Double:
		return 1
	case traits.Iterable:
		for it := v.Iterator(); it.HasNext() == types.True; {
			item := it.Next()
			if m, isMap := v.(traits.Mapper); isMap {
				n += numbersIn(m.Get(item))
			}
			n += numbersIn(item)
		}
	}
	return n
}

// text is empty for a value of another type, which the function itself then refuses. So are length and items.
func text(v ref.Val) string {
	s, _ := v.(types.String)
	return string(s)
}

func length(v ref.Val) int64 { return int64(len(text(v))) }

func items(v ref.Val) int64 {
	if list, ok := v.(traits.Lister); ok {
		n, _ := list.Size().(types.Int)
		return int64(n)
	}
	return 0
}
