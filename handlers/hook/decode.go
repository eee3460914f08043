package hook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Limits on a reply. Its size alone does not bound memory: a JSON object of seven bytes decodes to a map of
// more than 300.
const (
	maxReplyBytes   = 16 << 20
	maxReplyValues  = 1_000_000
	maxReplyObjects = 200_000
	maxReplyDepth   = 256
)

// decode reads the body of any hook's reply. Its errors never quote the body.
func decode(body []byte, reply any) error {
	if err := checkLimits(body); err != nil {
		return err
	}
	err := kjson.Unmarshal(body, reply)
	if err == nil {
		return nil
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrongType.Field != "" {
		return fmt.Errorf("the reply's %s has the wrong type", wrongType.Field)
	}
	return errors.New("the reply holds a value that is out of range")
}

// checkLimits checks that body is one JSON object within the limits. It builds no values.
func checkLimits(body []byte) error {
	// These two options accept what the API server's own decoder accepts.
	in := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if in.PeekKind() != '{' {
		return errors.New("the reply is not a JSON object")
	}
	for values, objects := 0, 0; values == 0 || in.StackDepth() > 0; {
		container, tokens := in.StackIndex(in.StackDepth())
		isName := container == '{' && tokens%2 == 0
		token, err := in.ReadToken()
		if err != nil {
			return invalidJSON(in.InputOffset())
		}
		if isName || token.Kind() == ']' {
			continue
		}
		if values++; token.Kind() == '{' {
			objects++
		}
		switch {
		case values > maxReplyValues:
			return fmt.Errorf("the reply holds more than %d JSON values", maxReplyValues)
		case objects > maxReplyObjects:
			return fmt.Errorf("the reply holds more than %d JSON objects", maxReplyObjects)
		case in.StackDepth() > maxReplyDepth:
			return fmt.Errorf("the reply is nested more than %d levels deep at byte %d", maxReplyDepth, in.InputOffset())
		}
	}
	if len(bytes.Trim(body[in.InputOffset():], " \t\r\n")) > 0 {
		return invalidJSON(in.InputOffset())
	}
	return nil
}

func invalidJSON(offset int64) error {
	return fmt.Errorf("the reply is not valid JSON after byte %d", offset)
}
