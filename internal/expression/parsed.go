package expression

import (
	"errors"
	"net/url"
	"reflect"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/blang/semver/v4"
)

var urlType, semverType = cel.OpaqueType("kubernetes.URL"), cel.OpaqueType("kubernetes.Semver")

// parsedText is a URL or a version. It holds only the canonical text, so that it costs what a string does, and its methods parse
// that again. They have the names that the API server's CEL gives them.
type parsedText struct {
	opaque
	text string
}

func (v parsedText) Value() any                  { return v.text }
func (v parsedText) Equal(other ref.Val) ref.Val { return types.Bool(other == ref.Val(v)) }

// Size is what [sizeOf] counts.
func (v parsedText) Size() ref.Val { return types.Int(len(v.text)/valueBytes + 1) }

// opaque is a value that converts to nothing but its type.
type opaque struct{ kind *types.Type }

func (v opaque) Type() ref.Type { return v.kind }

func (opaque) ConvertToNative(reflect.Type) (any, error) {
	return nil, errors.New("type conversion error")
}

func (v opaque) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return v.kind
	}
	return types.NewErr("type conversion error")
}

func toURL(v ref.Val) ref.Val {
	// Only the first refuses a relative URL, and only the second knows of fragments.
	if _, err := url.ParseRequestURI(text(v)); err == nil {
		if u, err := url.Parse(text(v)); err == nil {
			return parsedText{opaque{urlType}, u.String()}
		}
	}
	return failure("the text is not an absolute URL or path")
}

func urlFunctions() []cel.EnvOption {
	part := func(name string, result *cel.Type, get func(*url.URL) any) cel.EnvOption {
		return method(name, urlType, result, func(v parsedText) ref.Val {
			u, err := url.Parse(v.text)
			if err != nil {
				return failure("the text is not an absolute URL or path")
			}
			return types.DefaultTypeAdapter.NativeToValue(get(u))
		})
	}
	s := cel.StringType
	return []cel.EnvOption{
		function("url", s, urlType, toURL),
		function("isURL", s, cel.BoolType, func(v ref.Val) ref.Val { return succeeded(toURL(v)) }),
		part("getScheme", s, func(u *url.URL) any { return u.Scheme }),
		part("getHost", s, func(u *url.URL) any { return u.Host }),
		part("getHostname", s, func(u *url.URL) any { return u.Hostname() }),
		part("getPort", s, func(u *url.URL) any { return u.Port() }),
		part("getEscapedPath", s, func(u *url.URL) any { return u.EscapedPath() }),
		part("getQuery", cel.MapType(s, cel.ListType(s)), func(u *url.URL) any { return map[string][]string(u.Query()) }),
	}
}

// toSemver takes a text, and whether to accept a leading v, leading zeros, and no minor or patch number.
func toSemver(args ...ref.Val) ref.Val {
	source, parse := text(args[0]), semver.Parse
	if len(args) > 1 && args[1] == types.True && source == strings.TrimSpace(source) {
		parse = semver.ParseTolerant
	}
	version, err := parse(source)
	if err != nil {
		return failure("the text is not a semantic version")
	}
	// A build does not count in a comparison. Version.String would take quadratic time.
	core := semver.Version{Major: version.Major, Minor: version.Minor, Patch: version.Patch}.String()
	source, _, _ = strings.Cut(source, "+")
	if _, prerelease, found := strings.Cut(source, "-"); found {
		core += "-" + prerelease
	}
	return parsedText{opaque{semverType}, core}
}

func semverFunctions() []cel.EnvOption {
	version := func(v ref.Val) semver.Version {
		parsed, _ := semver.Parse(v.(parsedText).text) // toSemver has checked it.
		return parsed
	}
	parser := func(name string, result *cel.Type, run func(...ref.Val) ref.Val) cel.EnvOption {
		return cel.Function(name,
			cel.Overload(name+"_strict", []*cel.Type{cel.StringType}, result, cel.FunctionBinding(run)),
			cel.Overload(name+"_normalized", []*cel.Type{cel.StringType, cel.BoolType}, result, cel.FunctionBinding(run)))
	}
	comparison := func(name string, result *cel.Type, of func(order int) ref.Val) cel.EnvOption {
		return binaryMethod(name, semverType, semverType, result, func(a, b ref.Val) ref.Val { return of(version(a).Compare(version(b))) })
	}
	return []cel.EnvOption{
		parser("semver", semverType, toSemver),
		parser("isSemver", cel.BoolType, func(args ...ref.Val) ref.Val { return succeeded(toSemver(args...)) }),
		method("major", semverType, cel.IntType, func(v ref.Val) ref.Val { return types.Uint(version(v).Major).ConvertToType(types.IntType) }),
		method("minor", semverType, cel.IntType, func(v ref.Val) ref.Val { return types.Uint(version(v).Minor).ConvertToType(types.IntType) }),
		method("patch", semverType, cel.IntType, func(v ref.Val) ref.Val { return types.Uint(version(v).Patch).ConvertToType(types.IntType) }),
		comparison("compareTo", cel.IntType, func(order int) ref.Val { return types.Int(order) }),
		comparison("isLessThan", cel.BoolType, func(order int) ref.Val { return types.Bool(order < 0) }),
		comparison("isGreaterThan", cel.BoolType, func(order int) ref.Val { return types.Bool(order > 0) }),
	}
}
