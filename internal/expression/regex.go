package expression

import (
	"regexp"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// pattern is a compiled regular expression, with its [regexSize].
type pattern struct {
	*regexp.Regexp
	size int
}

// patternFunctions has the functions whose arguments begin with a text and a regular expression.
var patternFunctions = map[string]func(p pattern, args []ref.Val) ref.Val{
	overloads.Matches: func(p pattern, args []ref.Val) ref.Val { return types.Bool(p.MatchString(text(args[0]))) },
	"find":            func(p pattern, args []ref.Val) ref.Val { return types.String(p.FindString(text(args[0]))) },
	"findAll":         findAll,
}

func regexFunctions() []cel.EnvOption {
	binding := func(name string) cel.OverloadOpt {
		return cel.FunctionBinding(func(args ...ref.Val) ref.Val {
			run, err := precompile(name, text(args[1]))
			if err != nil {
				return failure(name + ": the regular expression is malformed")
			}
			return run(args...)
		})
	}
	s, list := cel.StringType, cel.ListType(cel.StringType)
	return []cel.EnvOption{
		cel.Function("find", cel.MemberOverload("string_find", []*cel.Type{s, s}, s, binding("find"))),
		cel.Function("findAll",
			cel.MemberOverload("string_find_all", []*cel.Type{s, s}, list, binding("findAll")),
			cel.MemberOverload("string_find_some", []*cel.Type{s, s, cel.IntType}, list, binding("findAll"))),
		function("isRegex", s, cel.BoolType, func(v ref.Val) ref.Val {
			size := regexSize(text(v))
			return types.Bool(size > 0 && size <= maxRegexSize)
		}),
	}
}

// precompile returns one of patternFunctions for a given regular expression.
func precompile(name, source string) (functions.FunctionOp, error) {
	re, err := regexp.Compile(source)
	p := pattern{re, regexSize(source)}
	return func(args ...ref.Val) ref.Val {
		if _, ok := args[0].(types.String); !ok {
			return types.NoSuchOverloadErr()
		}
		return patternFunctions[name](p, args)
	}, err
}

// findAll counts each match as a search of the whole text, which it is for a pattern such as "a.*b|a".
func findAll(p pattern, args []ref.Val) ref.Val {
	affordable := maxBuiltBytes / max(match(args[0], p.size), 1)
	n := affordable + 1
	if len(args) > 2 {
		limit, ok := args[2].(types.Int)
		if !ok {
			return types.NoSuchOverloadErr()
		} else if limit >= 0 {
			n = min(n, int64(limit))
		}
	}
	found := p.FindAllString(text(args[0]), int(n))
	if int64(len(found)) > affordable {
		cancelCall("findAll")
	}
	return types.NewStringList(types.DefaultTypeAdapter, found)
}
