package quantity_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/internal/quantity"
)

func TestParseAcceptsWhatKubernetesDoes(t *testing.T) {
	for _, text := range []string{"0", "100m", "1.5Gi", "2E", "2Ei", "1e3", "1E+3", "-1e-308", "1e308", "1e0000000003"} {
		if got, err := quantity.Parse(text); err != nil || !got.Equal(resource.MustParse(text)) {
			t.Errorf("Parse(%q) = %v, %v", text, &got, err)
		}
	}
}

func TestParseRefusesWhatWouldNotEnd(t *testing.T) {
	for text, want := range map[string]string{
		"1e-1000000000":              "exponent",
		"1E+1000000000":              "exponent",
		"1e309":                      "exponent",
		"1e-99999999999999999999999": "exponent",
		"1e4294967297":               "exponent", // It wraps to 1 as an int32.
		strings.Repeat("9", 1<<20):   "128 characters",
		"1e1.5":                      "must match",
	} {
		if _, err := quantity.Parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("Parse(%.30q) fails with %v, want %q", text, err, want)
		}
	}
}

func TestUnmarshalNamesTheFirstRefusedQuantityAndDecodesTheRest(t *testing.T) {
	var pod corev1.PodSpec
	err := quantity.Unmarshal([]byte(`{
		"volumes": [{"name": "v", "emptyDir": {"sizeLimit": " 1e-1000000000 "}}],
		"containers": [{"resources": {"limits": {"memory": 1e-1000000000, "cpu": 2, "a": null, "b": "1Ki"}}}],
		"hostname": "1e-1000000000"}`), &pod)
	var refused *quantity.Error
	if !errors.As(err, &refused) || refused.Path != "/volumes/0/emptyDir/sizeLimit" || refused.Value != "1e-1000000000" {
		t.Fatalf("got %v", err)
	}
	limits := pod.Containers[0].Resources.Limits
	if !limits.Memory().IsZero() || limits.Cpu().Value() != 2 || limits.Name("b", "").Value() != 1024 || pod.Hostname == "" {
		t.Errorf("the other fields are %+v", pod)
	}
}
