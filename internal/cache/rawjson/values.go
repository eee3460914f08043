package rawjson

import "github.com/watchwright/watchwright/internal/validjson"

// Values returns the strings, numbers and booleans at a path in a valid JSON value, as text. The path goes through arrays,
// so it can lead to several. Anything else gives none.
func Values(data []byte, path []string) (values []string) {
	switch {
	case isArray(data):
		for element := range validjson.Elements(data) {
			values = append(values, Values(element, path)...)
		}
	case isObject(data) && len(path) > 0:
		return Values(firstMember(data, path[0]), path[1:])
	case len(path) > 0, len(data) == 0, isObject(data), data[0] == 'n':
	case data[0] == '"':
		return []string{string(unquote(data))}
	default:
		return []string{string(data)}
	}
	return values
}
