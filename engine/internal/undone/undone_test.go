package undone

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/internal/object"
)

func TestAWriteThatKeepsBeingUndoneIsSentAFewTimesAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes Writes
		key := object.Key{Name: "a"}
		// attempt tries a write ten times a second, and counts how often it is let through.
		attempt := func(period time.Duration, touched bool, repeat func(i int) bool) (sent int) {
			for i := range int(period / (100 * time.Millisecond)) {
				var wait time.Duration
				if last, _ := writes.Begin(key, ""); last.Reply != nil {
					_, wait = writes.Judge(key, repeat(i), func() string { return "a fight" })
				}
				if wait == 0 {
					sent++
					if writes.Wrote(key, nil, func() []byte { return []byte("{}") }); touched {
						writes.Touch(key)
					}
				}
				time.Sleep(100 * time.Millisecond)
			}
			return sent
		}
		always, never := func(int) bool { return true }, func(int) bool { return false }
		if first, later := attempt(10*time.Second, true, always), attempt(10*time.Minute, true, always); first != 6 || later != 20 || len(writes.Causes()) != 1 {
			t.Errorf("%d writes were sent at first, and %d in the next ten minutes, because of %q", first, later, writes.Causes())
		}
		if sent := attempt(10*time.Second, true, never); sent != 100 || writes.Causes() != nil {
			t.Errorf("%d of 100 new writes were sent, because of %q", sent, writes.Causes())
		}
		if sent := attempt(10*time.Second, false, always); sent != 100 {
			t.Errorf("%d of 100 writes were sent to an object that nobody else changes", sent)
		}
		time.Sleep(2 * memory)
		synctest.Wait()
		if writes.objects != nil || writes.keptBytes != 0 {
			t.Errorf("at rest it holds %v", writes.objects)
		}
	})
}

func TestADeletionThatKeepsBeingUndoneWaits(t *testing.T) {
	var writes Writes
	key, sent := object.Key{Name: "a"}, 0
	for i := range 20 {
		uid, wait := types.UID(strconv.Itoa(i)), time.Duration(0)
		if _, recreated := writes.Begin(key, uid); recreated {
			_, wait = writes.Judge(key, true, func() string { return "a fight" })
		}
		if wait == 0 {
			sent++
			writes.Deleted(key, uid)
		}
	}
	if sent != 5 {
		t.Errorf("%d of 20 deletions were sent", sent)
	}
}

func TestKeptRepliesAreBounded(t *testing.T) {
	var writes Writes
	reply := make([]byte, 1<<20)
	for i := range 300 {
		key := object.Key{Name: strconv.Itoa(i / 3)}
		writes.Begin(key, "")
		writes.Wrote(key, nil, func() []byte { return reply })
		writes.Touch(key)
	}
	if writes.keptBytes != maxKeptBytes {
		t.Errorf("it keeps %d bytes", writes.keptBytes)
	}
}

func TestWhatCountsAsARepeat(t *testing.T) {
	const (
		last            = `{metadata: {uid: u, resourceVersion: "1", labels: {a: ours}}, spec: {cpu: 500m, list: [x]}, status: {phase: One}}`
		relabelled      = `{metadata: {uid: u, resourceVersion: "2", labels: {a: theirs, b: c}}, spec: {cpu: 500m, list: [x]}, status: {phase: One}}`
		extended        = `{metadata: {uid: u, resourceVersion: "2", labels: {a: ours}}, spec: {cpu: 500m, list: [x, z]}, status: {phase: One}}`
		withOtherStatus = `{metadata: {uid: u, resourceVersion: "2", labels: {a: ours}}, spec: {cpu: 500m, list: [x]}, status: {phase: One, more: 1}}`
		merge           = types.MergePatchType
	)
	toJSON := func(text string) []byte {
		data, err := yaml.YAMLToJSON([]byte(text))
		if err != nil || text == "" {
			return nil
		}
		return data
	}
	for name, c := range map[string]struct {
		patchType       types.PatchType
		body, now, want string
	}{
		"a value is put back":             {merge, `{metadata: {labels: {a: ours}}, spec: {time: now}}`, relabelled, "metadata.labels.a"},
		"a key is removed again":          {merge, `{metadata: {labels: {b: null}}}`, relabelled, "metadata.labels.b"},
		"a list is shortened again":       {types.ApplyYAMLPatchType, `{spec: {list: [x]}}`, extended, "spec.list[1]"},
		"a JSON patch replaces a status":  {types.JSONPatchType, `[{op: add, path: /status, value: {phase: One}}]`, withOtherStatus, "status.more"},
		"a drifted object is deleted":     {"", "", relabelled, "metadata.labels.a"},
		"a deleted object is made again":  {"", `{metadata: {resourceVersion: "9", labels: {a: ours}, annotations: {digest: new}}, spec: {key: fresh}}`, "", ""},
		"a rewritten value is put back":   {merge, `{spec: {cpu: "0.5"}}`, `{metadata: {uid: u}, spec: {cpu: "1"}}`, "spec.cpu"},
		"a new value":                     {merge, `{metadata: {labels: {a: new}}}`, relabelled, "no"},
		"a write that changes nothing":    {merge, `{metadata: {resourceVersion: "1", labels: {a: ours}}}`, extended, "no"},
		"a value that the server rewrote": {merge, `{spec: {cpu: "0.5"}}`, relabelled, "no"},
		"a healthy object is deleted":     {"", "", withOtherStatus, "no"},
		"a namesake":                      {merge, `{metadata: {labels: {a: ours}}}`, `{metadata: {uid: v}}`, "no"},
		"an object for another owner":     {"", `{metadata: {labels: {a: other}}}`, "", "no"},
		"a patch of a deleted object":     {types.JSONPatchType, `[{op: remove, path: /spec}]`, "", "no"},
	} {
		got := "no"
		if field, repeats := (Write{toJSON(`{spec: {cpu: "0.5"}}`), toJSON(last)}).RepeatedBy(c.patchType, toJSON(c.body), toJSON(c.now)); repeats {
			got = field.String()
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheRivalIsWhoeverOwnsTheField(t *testing.T) {
	entry := func(manager string, second int64, fields string) metav1.ManagedFieldsEntry {
		e := metav1.ManagedFieldsEntry{Manager: manager, Time: new(metav1.Unix(second, 0)), FieldsV1: &metav1.FieldsV1{}}
		e.FieldsV1.SetRawBytes([]byte(fields))
		return e
	}
	entries := []metav1.ManagedFieldsEntry{
		entry("rival", 1, `{"f:spec": {"f:list": {}}}`), entry("kubelet", 2, `{"f:status": {}}`), entry("ours", 3, `{"f:spec": {"f:list": {}}}`),
	}
	if manager, certain := Rival(entries, "ours", Field{"spec", "list", "[0]", "a"}); manager != "rival" || !certain {
		t.Errorf("an owned field gave %s, %t", manager, certain)
	}
	if manager, certain := Rival(entries, "ours", Field{"spec", "removed"}); manager != "kubelet" || certain {
		t.Errorf("a removed field gave %s, %t", manager, certain)
	}
}
