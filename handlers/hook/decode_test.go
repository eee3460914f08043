package hook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// repeated joins n copies of a JSON value with commas.
func repeated(value string, n int) string { return value + strings.Repeat(","+value, n-1) }

func TestOversizedRepliesAreRefusedBeforeAnythingIsBuilt(t *testing.T) {
	for want, body := range map[string]string{
		"more than 200000 JSON objects": `{"status":{"a":[` + repeated(`{"a":1}`, 2_000_000) + `]}}`,
		"more than 1000000 JSON values": `{"children":[` + repeated(`null`, maxReplyValues-1) + `]}`,
		"more than 256 levels":          `{"status":{"a":` + strings.Repeat("[", 255) + strings.Repeat("]", 255) + `}}`,
	} {
		data := []byte(body)
		for _, into := range []any{&reply{}, &decoratorReply{}, &customizeReply{}} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := decode(data, into)
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%T: got %v, want %q", into, err, want)
			}
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
				t.Errorf("%T: refusing a reply with %s allocated %d bytes", into, want, allocated)
			}
		}
	}
}

func TestRepliesAtTheLimitsPass(t *testing.T) {
	for name, body := range map[string]string{
		"objects": `{"a":[` + repeated(`{"a":1}`, maxReplyObjects-1) + `]}`,
		"values":  `{"a":[` + repeated(`0`, maxReplyValues-2) + `]}`,
		"depth":   `{"a":` + strings.Repeat("[", 255) + strings.Repeat("]", 255) + "}\r\n",
	} {
		if err := checkLimits([]byte(body)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func secretsRule(fields string) string {
	return `{"relatedResources":[{"apiVersion":"v1","resource":"secrets",` + fields + `}]}`
}

func unknownFields(n int) (text string) {
	for i := range n {
		text += fmt.Sprintf(`"x%d":0,`, i)
	}
	return text
}

// customizeReplies maps a reply to part of its error, or to nothing if it is accepted.
var customizeReplies = map[string]string{
	`{"relatedResources":null,"debug":1}`:                                                                  "",
	secretsRule(`"labelSelector":null,"namespaceSelector":{},"names":null`):                                "",
	secretsRule(`"namespaceSelector":{"matchExpressions":[{"key":"a","operator":"In","values":["b"]}]}`):   "",
	secretsRule(`"fieldSelector":"type=a"`):                                                                `unknown field "fieldSelector"`,
	secretsRule(`"kind":"Secret","group":"","comment":{"name":"a"}`):                                       "",
	secretsRule(`"kind":"Secret","matchLabels":{"a":"b"}`):                                                 `unknown field "matchLabels"`,
	secretsRule(`"resourceNames":["a"]`):                                                                   `unknown field "resourceNames"`,
	secretsRule(unknownFields(100) + `"name":"a"`):                                                         `unknown field "x50"`,
	secretsRule(`"name":"a"`):                                                                              `unknown field "name"`,
	secretsRule(`"LabelSelector":{"matchLabels":{"a":"b"}}`):                                               `unknown field "LabelSelector"`,
	secretsRule(`"labelSelector":{"app":"web"}`):                                                           `unknown field "labelSelector.app"`,
	secretsRule(`"namespaceSelector":{"matchNames":["a"]}`):                                                `unknown field "namespaceSelector.matchNames"`,
	secretsRule(`"labelSelector":{"matchExpressions":[{"key":"a","operator":"Exists","value":"b"}]}`):      `unknown field "labelSelector.matchExpressions[0].value"`,
	secretsRule(`"namespaceSelector":{"matchExpressions":[{"key":"a","operator":"Like","values":["b"]}]}`): "namespaceSelector: ",
	secretsRule(`"namespace":"a","namespace":""`):                                                          `duplicate field "namespace"`,
	secretsRule(`"namespace":"*"`):                                                                         "not a valid namespace name",
	secretsRule(`"names":[""]`):                                                                            "not a valid object name",
	secretsRule(`"names":"a"`):                                                                             "names",
	secretsRule(`"names":[` + repeated(`"a"`, 101) + `]`):                                                  "more than 100",
	`{"relatedResources":[],"namespaceSelector":{}}`:                                                       `unknown field "namespaceSelector"`,
	`{"relatedResources":[],"namespaces":["a"]}`:                                                           `unknown field "namespaces"`,
	`{"relatedResources":{}}`:                                                                              "must be a list",
	`{"relatedResources":[null]}`:                                                                          "needs an apiVersion",
}

func decodeRules(body []byte) ([]relatedRule, error) {
	var r customizeReply
	if err := decode(body, &r); err != nil {
		return nil, err
	}
	return r.rules()
}

func TestCustomizeReplies(t *testing.T) {
	for body, want := range customizeReplies {
		if _, err := decodeRules([]byte(body)); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
	if _, err := parseRule([]byte(`{"names":["` + strings.Repeat("a", maxRuleBytes) + `"]}`)); err == nil || !strings.Contains(err.Error(), "64 KiB") {
		t.Errorf("a large rule: got %v", err)
	}
}

func FuzzReply(f *testing.F) {
	for body := range customizeReplies {
		f.Add([]byte(body))
	}
	for _, body := range []string{
		`{"status":{"a":[1,2.5,null]},"children":[{"kind":"A"}],"resyncAfterSeconds":1e300,"finalized":true}`,
		`{"attachments":[],"labels":{"a":null,"b c":"d"},"annotations":{"a":"\ud800"},"resyncAfterSeconds":1e-9}`,
		`{"status":{"a":1e999}}`, `{"children":{}}`, `{"children":[`, `{} {}`, "{}\f", ``, `[]`,
	} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		err := checkLimits(body)
		valid := json.Valid(body) && bytes.TrimSpace(body)[0] == '{'
		if err == nil && !valid || err != nil && valid && !strings.Contains(err.Error(), "more than") {
			t.Fatalf("checkLimits says %v, and encoding/json says valid=%t", err, valid)
		}
		var composite, decorated reply
		for r, into := range map[*reply]any{&composite: &composite, &decorated: (*decoratorReply)(&decorated)} {
			if decode(body, into) != nil || r.check(&config{}) != nil {
				continue
			}
			if after := r.resync(); after != 0 && (after < minResync || after > maxResync) {
				t.Errorf("it would resync after %s", after)
			}
			if desired, err := r.desired(&config{}, &metav1.ObjectMeta{}, nil); err == nil && len(desired) > 0 {
				t.Error("it has children of a kind that is not declared")
			}
			if _, err := json.Marshal(into); err != nil {
				t.Errorf("an accepted reply cannot be written: %v", err)
			}
		}
		rules, _ := decodeRules(body)
		for _, rule := range rules {
			// A selector is sent to the API server as text, and must mean the same there.
			for withoutNulls, selector := range map[int]labels.Selector{rule.LabelSelector.Size(): rule.selector, rule.NamespaceSelector.Size(): rule.namespaceSelector} {
				if sent, err := labels.Parse(selector.String()); err != nil || sent.Empty() != (withoutNulls == 0) {
					t.Errorf("selector %q is sent as %v, %v", selector, sent, err)
				}
			}
		}
	})
}
