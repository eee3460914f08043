package rawjson

// Values returns the strings, numbers and booleans at a path in a JSON value, as text. The path goes through arrays,
// so it can lead to several. Anything else, and malformed JSON, gives none.
func Values(data []byte, path []string) (values []string) {
	switch {
	case isArray(data):
		_ = elements(data, func(element []byte) error {
			values = append(values, Values(element, path)...)
			return nil
		})
	case isObject(data) && len(path) > 0:
		member, _ := firstMember(data, path[0])
		return Values(member, path[1:])
	case len(path) > 0, len(data) == 0, isObject(data), data[0] == 'n':
	case data[0] == '"':
		return []string{string(unquote(data))}
	default:
		return []string{string(data)}
	}
	return values
}
