package ondemand

import (
	"encoding/json"
	"time"

	"github.com/watchwright/watchwright/watchconfig"
)

// hashInput returns the text whose hash ends a watch's name. Names are labels of metrics, so the text must never change.
func hashInput(w watchconfig.Watch) []byte {
	type owner struct {
		APIVersion, Kind  string
		Through           []watchconfig.Hop
		Annotation, Label string
	}
	data, _ := json.Marshal(struct { // It holds only strings and numbers.
		Name, APIVersion, Kind, LabelSelector, FieldSelector string
		AnnotationSelector                                   string `json:",omitempty"`
		Namespaces                                           []string
		NamespaceSelector                                    string
		MetadataOnly                                         bool
		Fields                                               []string
		Indexes                                              []string `json:",omitempty"`
		MaxBytes                                             int64
		Owner                                                *owner
		Backfill                                             *watchconfig.Backfill
		When                                                 string
		Optional                                             bool
		Resync                                               time.Duration
		Handlers                                             []string
	}{
		w.Name, w.APIVersion, w.Kind, w.LabelSelector, w.FieldSelector, w.AnnotationSelector, w.Namespaces, w.NamespaceSelector,
		true, w.Fields, w.Indexes, w.MaxBytes, (*owner)(w.Owner), w.Backfill, w.When, w.Optional, w.Resync, nil,
	})
	return data
}
