// Package quantity parses resource quantities that come from users.
//
// The time that [resource.ParseQuantity] takes grows with the exponent, so "1e-1000000000" keeps a CPU busy for
// hours, and "1e1000000000" does the same in the first Add or Cmp. The API server stores both in a custom resource.
// Use this package wherever such a value could reach a [resource.Quantity], including fields of the core types.
package quantity

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxLength = 128
	// maxExponent is that of the largest float64.
	maxExponent = 308
)

// Parse is [resource.ParseQuantity] for at most 128 characters and an exponent from -308 to 308.
func Parse(text string) (resource.Quantity, error) {
	if len(text) > maxLength {
		return resource.Quantity{}, fmt.Errorf("a quantity may have at most %d characters", maxLength)
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		// Atoi returns zero for what is not a number, such as the rest of "Ei", and the nearest int on overflow.
		if exponent, _ := strconv.Atoi(text[i+1:]); exponent < -maxExponent || exponent > maxExponent {
			return resource.Quantity{}, fmt.Errorf("a quantity's exponent must be between -%d and %d", maxExponent, maxExponent)
		}
	}
	return resource.ParseQuantity(text)
}

// Error describes a quantity in a JSON document that [Parse] refused.
type Error struct {
	// Path is the JSON pointer of the value.
	Path jsontext.Pointer
	// Value is the quantity as written, cut to the longest allowed length.
	Value string
	Err   error
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: invalid quantity %q: %v", e.Path, e.Value, e.Err)
}

// Unmarshal decodes JSON and reads every [resource.Quantity] in the target with [Parse]. Field names are
// case-sensitive, as in Kubernetes.
//
// A refused quantity is left at zero and does not stop the decoding. If the error is an [*Error], it describes the
// first such quantity, and all other fields of the target are valid.
func Unmarshal(data []byte, into any) error {
	if json.Unmarshal(data, into, stopAtRefusal) == nil {
		return nil
	}
	var refused error
	err := json.Unmarshal(data, into, withQuantities(func(e *Error) error {
		refused = cmp.Or[error](refused, e)
		return nil
	}))
	return cmp.Or(err, refused)
}

// stopAtRefusal is shared because the decoder keeps, with each such option, a cache of every type that it has met.
var stopAtRefusal = withQuantities(func(e *Error) error { return e })

// withQuantities reads quantities with [Parse], and calls refuse for each that is refused.
func withQuantities(refuse func(*Error) error) json.Options {
	return json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, q *resource.Quantity) error {
		value, err := d.ReadValue()
		if err != nil || value.Kind() == 'n' {
			return err
		}
		text := strings.TrimSpace(strings.Trim(string(value), `"`))
		if *q, err = Parse(text); err != nil {
			return refuse(&Error{Path: d.StackPointer(), Value: text[:min(len(text), maxLength)], Err: err})
		}
		return nil
	}))
}
