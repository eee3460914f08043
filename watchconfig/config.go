package watchconfig

import (
	"bytes"
	"encoding/json"
)

// DecodeConfig reads Config into a struct with json tags, and refuses unknown fields.
func (h Handler) DecodeConfig(into any) error {
	if len(h.Config) == 0 {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(h.Config))
	dec.DisallowUnknownFields()
	return dec.Decode(into)
}
