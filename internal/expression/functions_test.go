package expression

import (
	"strings"
	"testing"
)

func TestFunctions(t *testing.T) {
	vars := Vars{"o": map[string]any{
		"n": []any{int64(3), int64(1), int64(3)}, "ttl": "1w2d3h", "digits": "[0-9]+", "labels": map[string]any{"a": "1", "b": "2"},
	}}
	for _, source := range []string{
		"o.n.sum() == 7 && [].sum() == 0 && [0.5, 1.0].sum() == 1.5 && [duration('1m'), duration('1s')].sum() == duration('61s')",
		"o.n.min() == 1 && o.n.max() == 3 && ['b', 'a'].min() == 'a' && !o.n.isSorted() && [1, 1, 2].isSorted() && [].isSorted()",
		"o.n.indexOf(3) == 0 && o.n.lastIndexOf(3) == 2 && o.n.indexOf(9) == -1 && o.ttl.indexOf('w') == 1 && o.n.includes(1) && 'a'.includes('a')",
		"o.ttl.find('[a-z]') == 'w' && o.ttl.find('x') == '' && o.ttl.findAll(o.digits) == ['1', '2', '3'] && o.ttl.findAll('[0-9]', 2) == ['1', '2']",
		"o.ttl.findAll('x') == [] && o.ttl.findAll('.', 0) == [] && isRegex('') && isRegex('a.*') && !isRegex('*')",
		"cel.bind(u, url('https://[::1]:80/a b?k=1&k=2#f'), [u.getScheme(), u.getHost(), u.getHostname(), u.getPort(), u.getEscapedPath()] == " +
			"['https', '[::1]:80', '::1', '80', '/a%20b'] && u.getQuery() == {'k': ['1', '2']})",
		"isURL('/path') && !isURL('../path') && url('/a') == url('/a') && url('/a') != url('/b') && dyn(url('/a')) != o.labels",
		"cidr('10.0.0.0/8').containsIP('10.1.2.3') && ip('::1').family() == 6 && !isIP('1.2.3') && toJSON([ip('::1'), cidr('10.0.0.1/8').masked()]) == '[\"::1\",\"10.0.0.0/8\"]'",
		"semver('1.10.0').isGreaterThan(semver('1.9.0')) && semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) && dyn(semver('1.0.0')).compareTo(semver('1.0.0+a-b')) == 0",
		"semver('v01.2', true) == semver('1.2.0+b') && !isSemver('v1.2.3') && isSemver('v1', true) && !isSemver(' 1', true)",
		"cel.bind(v, semver('1.2.3'), [v.major(), v.minor(), v.patch()] == [1, 2, 3])",
		"o.labels.merge({'b': 3, 'c': null}) == {'a': '1', 'b': 3, 'c': null} && {}.merge({}) == {}",
		`toYAML({'b': [1, 'yes'], 'a': {'c': '1'}}) == 'a:\n  c: "1"\nb:\n- 1\n- "yes"\n'`,
		"duration(o.ttl) == duration('219h') && duration('-0.1d') == duration('-144m') && duration(duration('1d')) == duration('24h')",
		"(o.n[0] == 3 ? 'a' : null) == 'a' && (o.n[0] == 3 ? null : {'a': 1}) == null && (false ? 1 : true ? null : 2) == null",
		"'%x %x'.format([hash.fnv64a('a'), hash.md5('abc')]) == 'af63dc4c8601ec8c 900150983cd24fb0d6963f7d28e17f72' && [{'a': 1}].all(hash, hash.a == 1)",
		"base64.encode(hash.sha256('abc')) == 'ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0='",
		"matchesSelector(o.labels, 'a=1,b in (2,3),!c') && !matchesSelector(o.labels, 'c') && isSelector('a!=b') && !isSelector('a in')",
	} {
		e, err := CompileBool(source, "o")
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if got, err := e.Bool(vars); !got {
			t.Errorf("%s = false, %v", source, err)
		}
	}
}

func TestFunctionsFailWithoutQuotingAValue(t *testing.T) {
	const secret = "hunter2("
	for source, want := range map[string]string{
		"[].min()": "empty list", "[o, 1].max()": "no such overload", "[o, o].sum()": "numbers or durations", "'a'.find(o)": "malformed",
		"url(o)": "not an absolute URL", "semver(o)": "not a semantic version", "ip(o)": "cannot be used", "cidr(o)": "cannot be used",
		"duration(o)": "conversion", "duration('1x')": "invalid duration", "duration('999999d')": "invalid duration", "'a'.findAll('(')": "missing closing )",
		"matchesSelector({}, o)": "not a label selector", "matchesSelector({'a': 1}, 'a')": "map of strings",
	} {
		e, err := Compile(source, "o")
		if err == nil {
			_, err = e.Value(Vars{"o": secret})
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: %v, want %q", source, err, want)
		}
	}
}
