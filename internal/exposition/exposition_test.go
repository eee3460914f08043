package exposition

import (
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

type fixedSource []Family

func (s fixedSource) Families() []Family                  { return s }
func (fixedSource) Describe(chan<- *prometheus.Desc)      {}
func (s fixedSource) Collect(ch chan<- prometheus.Metric) { Collect(s, ch) }

func TestTheStreamedTextIsWhatPrometheusWouldWrite(t *testing.T) {
	one := func(name string, value float64, labels ...Label) Family {
		return Family{name, "Two\nlines, \"quotes\" and a \\.", func(yield func([]Label, float64) bool) { yield(slices.Clone(labels), value) }}
	}
	registry := NewRegistry(slog.New(slog.DiscardHandler))
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "a_total", Help: "Gathered."}))
	if err := registry.Register(fixedSource{
		one("shared", math.Inf(1), Label{"z", ""}, Label{"team", "a"}), one("b", math.NaN()), {"empty", "", func(func([]Label, float64) bool) {}},
		one("shared", 1.5e9, Label{"team", "b"}, Label{"text", "é\n\"\\"}), one("c", -1, Label{"a", "1"}),
	}); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(registry)
	defer server.Close()
	scrape := func(header, value string) (body string, compressed bool) {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		req.Header.Set(header, value)
		reply, err := server.Client().Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		data, err := io.ReadAll(reply.Body)
		if err != nil {
			t.Fatal(err)
		}
		return string(data), reply.Uncompressed
	}

	proto := expfmt.NewFormat(expfmt.TypeProtoDelim)
	messages, _ := scrape("Accept", string(proto))
	var want strings.Builder
	for decoder, family := expfmt.NewDecoder(strings.NewReader(messages), proto), (&dto.MetricFamily{}); decoder.Decode(family) == nil; {
		if _, err := expfmt.MetricFamilyToText(&want, family); err != nil {
			t.Fatal(err)
		}
	}
	if got, compressed := scrape("Accept", "text/plain"); got != want.String() || !compressed || strings.Count(got, "\nshared{") != 2 {
		t.Errorf("compressed is %v; %s", compressed, cmp.Diff(want.String(), got))
	}
	if got, _ := scrape("Accept-Encoding", "identity"); got != want.String() {
		t.Error(cmp.Diff(want.String(), got))
	}
}
