package metrics

import (
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
)

func TestATeamsMapCannotSayWhereASeriesComesFrom(t *testing.T) {
	for _, name := range originLabels {
		cfg := config{MaxSeries: 1, confinement: &engine.Confinement{}, Gauges: []gaugeConfig{
			{Name: "a", LabelsFrom: map[string]source{name[:1]: "object"}},
		}}
		gauges, err := cfg.compile(engine.Setup{}, false)
		if err != nil {
			t.Fatal(err)
		}
		samples, failures := (&handler{gauges: gauges}).evaluate(t.Context(), []byte(`{"`+name[1:]+`":"other"}`))
		if len(samples) > 0 || !strings.Contains(strings.Join(failures, ""), "is taken") {
			t.Errorf("%s: got %v, %v", name, samples, failures)
		}
	}
}
