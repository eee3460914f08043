package watchconfig

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MarshalJSON adds apiVersion and kind.
func (s Spec) MarshalJSON() ([]byte, error) {
	s.Watches = append([]Watch{}, s.Watches...) // It is required, so it must not be null.
	return json.Marshal(document{APIVersion, Kind, specFields(s)})
}

// MarshalJSON writes Resync as a duration such as "10m0s".
func (w Watch) MarshalJSON() ([]byte, error) {
	type fields Watch
	return json.Marshal(struct {
		fields
		Resync metav1.Duration `json:"resync,omitzero"`
	}{fields(w), metav1.Duration{Duration: w.Resync}})
}

// MarshalJSON writes Timeout as a duration such as "30s".
func (h Handler) MarshalJSON() ([]byte, error) {
	type fields Handler
	return json.Marshal(struct {
		fields
		Timeout metav1.Duration `json:"timeout,omitzero"`
	}{fields(h), metav1.Duration{Duration: h.Timeout}})
}

// UnmarshalJSON reads as strictly as [Parse] does, but leaves the rest to [Spec.Validate].
func (s *Spec) UnmarshalJSON(data []byte) error { return read(nil, data, s).err() }

// UnmarshalJSON is like [Spec.UnmarshalJSON].
func (w *Watch) UnmarshalJSON(data []byte) error { return read(nil, data, w).err() }

// UnmarshalJSON is like [Spec.UnmarshalJSON].
func (h *Handler) UnmarshalJSON(data []byte) error { return read(nil, data, h).err() }
