package crd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// immutable is the one rule that says nothing about what is stored.
var immutable = Rule{Rule: "self == oldSelf", Message: "field is immutable"}

// markerTypes gives the types that each marker suits. It is nil for one that suits all.
var markerTypes = map[string][]string{
	"required": nil, "default": nil, "description": nil, "immutable": nil, "validation": nil,
	"enum": {typeString, typeInteger}, "minimum": {typeInteger, typeNumber}, "maximum": {typeInteger, typeNumber},
	"pattern": {typeString}, "minLength": {typeString}, "maxLength": {typeString},
	"minItems": {typeArray}, "maxItems": {typeArray}, "uniqueItems": {typeArray}, "listType": {typeArray}, "listMapKey": {typeArray},
}

var (
	markerName = regexp.MustCompile(`^([^\s=]+)=`)
	quoted     = regexp.MustCompile(`^"((?:[^"\\]|\\.)*)"`)
	bare       = regexp.MustCompile(`^[^\s"]\S*`)
	// unescape leaves the other backslashes, so that a pattern needs no second one.
	unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
)

// mark applies markers such as `default=1 description="How many"`.
func (s *Schema) mark(markers string, required *bool) error {
	seen := map[string]bool{}
	for {
		if markers = strings.TrimLeft(markers, " \t\n|"); markers == "" {
			return s.checkMarkers()
		}
		match := markerName.FindStringSubmatch(markers)
		if match == nil {
			return fmt.Errorf("a marker is NAME=VALUE, as in required=true, not %.80q; quote a value that has spaces", markers)
		}
		name := match[1]
		suits, known := markerTypes[name]
		switch {
		case !known:
			return unknown("marker", name, slices.Collect(maps.Keys(markerTypes)))
		case suits != nil && !slices.Contains(suits, s.Type):
			return fmt.Errorf("%s is only for a field of type %s", name, strings.Join(suits, " or "))
		case seen[name] && name != "listMapKey" && name != "validation":
			return fmt.Errorf("%s is given twice", name)
		}
		value, rest, err := cutValue(markers[len(match[0]):])
		if err == nil {
			err = s.set(name, value, required)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		markers, seen[name] = rest, true
	}
}

// cutValue takes text in double quotes, a JSON list or object, or a word.
func cutValue(text string) (value, rest string, err error) {
	if match := quoted.FindStringSubmatch(text); match != nil {
		return unescape.Replace(match[1]), text[len(match[0]):], nil
	}
	if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		var whole json.RawMessage
		if json.NewDecoder(strings.NewReader(text)).Decode(&whole) == nil {
			return string(whole), text[len(whole):], nil
		}
	}
	if value = bare.FindString(text); value == "" {
		return "", "", errors.New("it has no value, or its closing quote is missing")
	}
	return value, text[len(value):], nil
}

func (s *Schema) set(name, value string, required *bool) (err error) {
	switch name {
	case "required", "immutable", "uniqueItems":
		on := value == "true"
		switch {
		case !on && value != "false":
			return errors.New("must be true or false")
		case name == "required":
			*required = on
		case on && name == "immutable":
			s.Rules = append(s.Rules, immutable)
		case on:
			s.ListType = cmp.Or(s.ListType, "set")
		}
	case "default":
		return s.setDefault(value)
	case "description":
		s.Description = value
	case "validation":
		s.Rules = append(s.Rules, Rule{Rule: value})
	case "enum":
		return s.setEnum(value)
	case "minimum", "maximum":
		bound := map[string]**float64{"minimum": &s.Minimum, "maximum": &s.Maximum}[name]
		if json.Unmarshal([]byte(value), bound) != nil {
			return errors.New("must be a number")
		}
	case "pattern":
		s.Pattern = value
		_, err = regexp.Compile(value)
	case "listType":
		if s.ListType = value; !slices.Contains([]string{"atomic", "set", "map"}, value) {
			return errors.New("must be atomic, set or map")
		}
	case "listMapKey":
		s.ListMapKeys = append(s.ListMapKeys, value)
	default:
		bound := map[string]**int64{"minLength": &s.MinLength, "maxLength": &s.MaxLength, "minItems": &s.MinItems, "maxItems": &s.MaxItems}[name]
		n, err := strconv.ParseInt(value, 10, 64)
		if *bound = &n; err != nil || n < 0 {
			return errors.New("must be a whole number, and not negative")
		}
	}
	return err
}

func (s *Schema) setDefault(text string) (err error) {
	var value any = text
	if s.Type != typeString && (kjson.Unmarshal([]byte(text), &value) != nil || value == nil) {
		return fmt.Errorf("must be of type %s, in JSON", s.Type)
	}
	s.Default, err = json.Marshal(value)
	return err
}

func (s *Schema) setEnum(values string) error {
	s.Enum = nil
	for text := range strings.SplitSeq(values, ",") {
		text = strings.TrimSpace(text)
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case text == "", strings.HasPrefix(values, "["), s.Type == typeInteger && err != nil:
			return fmt.Errorf(`must list values of type %s with commas between them, as in enum="1,2"`, s.Type)
		case s.Type == typeInteger:
			s.Enum = append(s.Enum, n)
		default:
			s.Enum = append(s.Enum, text)
		}
	}
	return nil
}

// checkMarkers refuses markers that contradict each other, or that the API server would.
func (s *Schema) checkMarkers() error {
	switch {
	case above(s.Minimum, s.Maximum), above(s.MinLength, s.MaxLength), above(s.MinItems, s.MaxItems):
		return errors.New("its lower bound is above its upper bound")
	case (s.ListType == "map") != (len(s.ListMapKeys) > 0):
		return errors.New("listType=map and listMapKey need each other")
	case s.ListType == "set" && s.Items.Type == typeObject:
		return errors.New("objects cannot be a set; use listType=map with listMapKey")
	}
	for _, key := range s.ListMapKeys {
		field := s.Items.Properties[key]
		if field == nil || field.Type == typeObject || field.Type == typeArray || field.Default == nil && !slices.Contains(s.Items.Required, key) {
			return fmt.Errorf("listMapKey: %.80q must be a scalar field of the items that is required or has a default", key)
		}
	}
	if s.Default != nil {
		// Defaults within defaults could grow without bound if they were filled in.
		return s.admit("default", s.defaultValue(), false)
	}
	return nil
}

func above[T cmp.Ordered](a, b *T) bool { return a != nil && b != nil && *a > *b }
