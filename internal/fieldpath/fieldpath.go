// Package fieldpath parses paths to the fields of an object, such as status.phase or data["tls.crt"].
package fieldpath

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const maxDepth = 32

// ParseAll is Parse for several paths. Its error names the one at fault.
func ParseAll(paths []string) (parsed [][]string, err error) {
	for _, path := range paths {
		keys, err := Parse(path)
		if err != nil {
			return nil, fmt.Errorf("field %q: %w", path, err)
		}
		parsed = append(parsed, keys)
	}
	return parsed, nil
}

// Within reports whether a path is under metadata, which every cache holds, or at or below one of the kept paths.
func Within(path []string, kept [][]string) bool {
	return path[0] == "metadata" || slices.ContainsFunc(kept, func(k []string) bool { return len(k) <= len(path) && slices.Equal(k, path[:len(k)]) })
}

// Parse returns the keys of a path. Keys are joined by dots, and one leading dot is allowed. A key in
// ["double"] or ['single'] quotes is taken literally. A path names map keys only, never list items.
func Parse(path string) ([]string, error) {
	rest := strings.TrimPrefix(path, ".")
	if rest == "" {
		return nil, errors.New("the path is empty")
	}
	var keys []string
	for {
		next := plainKey
		if strings.HasPrefix(rest, "[") {
			next = quotedKey
		}
		key, after, err := next(rest)
		if err != nil {
			return nil, fmt.Errorf("at column %d of the path: %w", len(path)-len(rest)+1, err)
		}
		if keys = append(keys, key); len(keys) > maxDepth {
			return nil, fmt.Errorf("the path has more than %d keys", maxDepth)
		}
		if after == "" {
			return keys, nil
		}
		rest = strings.TrimPrefix(after, ".")
	}
}

func plainKey(s string) (key, rest string, err error) {
	end := strings.IndexAny(s, ".[")
	if end < 0 {
		end = len(s)
	}
	key = s[:end]
	if key == "" {
		return "", "", errors.New("a key is missing")
	}
	for _, r := range key {
		if unicode.IsSpace(r) || strings.ContainsRune(`]"'*{}\,`, r) {
			return "", "", fmt.Errorf(`unexpected %q; write a path as a.b, and a key with dots or odd characters as a["b.c"]`, r)
		}
	}
	return key, s[end:], nil
}

func quotedKey(s string) (key, rest string, err error) {
	if !strings.HasPrefix(s, `["`) && !strings.HasPrefix(s, `['`) {
		return "", "", errors.New(`brackets hold a quoted key, as in data["tls.crt"], and never an index`)
	}
	closing := s[1:2] + "]"
	key, rest, closed := strings.Cut(s[2:], closing)
	switch {
	case !closed:
		return "", "", fmt.Errorf("the closing %s is missing", closing)
	case key == "":
		return "", "", errors.New("a key is missing")
	case rest != "" && rest[0] != '.' && rest[0] != '[':
		return "", "", fmt.Errorf("a dot must follow %s", closing)
	}
	return key, rest, nil
}
