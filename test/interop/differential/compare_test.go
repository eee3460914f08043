//go:build interop

package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	nameLabel   = "trainer.kubeflow.org/trainjob-name"
	differences = "watchwright.dev/differences"
)

// difference is a row of the table in the docs.
type difference struct {
	// fields may differ in an object whose annotation has the name. phrases explain another verdict.
	fields, phrases []string
	seen            int
}

type table map[string]*difference

func readTable(t *testing.T) table {
	text, err := os.ReadFile(cluster.Path("docs", "trainer-differences.md"))
	cluster.Must(t, err)
	all := func(pattern, in string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(in, -1) {
			found = append(found, match[1])
		}
		return found
	}
	rows := table{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|.*\\| ([^|]*) \\|$").FindAllStringSubmatch(string(text), -1) {
		rows[row[1]] = &difference{fields: all("`([^`]+)`", row[2]), phrases: all(`"([^"]+)"`, row[2])}
	}
	return rows
}

// leaves flattens JSON into path and value. Lists keep their order.
func leaves(path string, value any, into map[string]string) {
	switch v := value.(type) {
	case map[string]any:
		for key, member := range v {
			leaves(path+"/"+key, member, into)
		}
	case []any:
		for i, entry := range v {
			leaves(fmt.Sprintf("%s/%d", path, i), entry, into)
		}
	case nil:
		return
	default:
		into[path] = fmt.Sprint(v)
		return
	}
	// An empty object can mean something, as emptyDir does.
	if m, isMap := value.(map[string]any); isMap && len(m) == 0 && !slices.Contains([]string{"metadata", "labels", "annotations"}, filepath.Base(path)) {
		into[path] = "{}"
	}
}

// flatten flattens a child without what is bound to differ: identity, time, keys, and our label and annotation.
func flatten(t *testing.T, object *unstructured.Unstructured) map[string]string {
	u := object.DeepCopy()
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "namespace", "managedFields"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(u.Object, "status")
	unstructured.RemoveNestedField(u.Object, "metadata", "labels", nameLabel)
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", differences)
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "watchwright.dev/render-options")
	unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "watchwright.dev/resumed-at")
	data, _ := u.Object["data"].(map[string]any)
	for key, value := range data {
		if u.GetKind() == "Secret" {
			data[key] = "a key"
		} else if key == "runtime" {
			var snapshot unstructured.Unstructured
			cluster.Must(t, yaml.Unmarshal(fmt.Append(nil, value), &snapshot.Object))
			normalize(t, snapshot.Object, "spec", "template", "spec", "replicatedJobs")
			data[key] = map[string]any{"type": snapshot.GroupVersionKind().String(), "name": snapshot.GetName(), "labels": fmt.Sprint(snapshot.GetLabels()), "spec": snapshot.Object["spec"]}
		}
	}
	normalize(t, u.Object, "spec", "replicatedJobs")
	flat := map[string]string{}
	leaves("", u.Object, flat)
	for path, value := range flat { // The status server's URL and audience have the namespace.
		flat[path] = hashes.ReplaceAllString(strings.ReplaceAll(value, "/namespaces/"+object.GetNamespace()+"/", "/namespaces/NAMESPACE/"), "-HASH")
	}
	maps.DeleteFunc(flat, func(path, value string) bool {
		return path == "/metadata/ownerReferences/0/uid" || strings.HasPrefix(path, "/data/runtime/") && value == "{}"
	})
	return flat
}

// normalize spells Job templates as their Go type does, which is how JobSet compares them.
func normalize(t *testing.T, object map[string]any, path ...string) {
	found, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	jobs, _ := found.([]any)
	for _, entry := range jobs {
		job, _ := entry.(map[string]any)
		var template batchv1.JobTemplateSpec
		data, err := json.Marshal(job["template"])
		cluster.Must(t, err)
		cluster.Must(t, json.Unmarshal(data, &template))
		job["template"], err = apiruntime.DefaultUnstructuredConverter.ToUnstructured(&template)
		cluster.Must(t, err)
	}
}

// changes lists each path at which two flat objects differ, as "path: theirs, ours".
func changes(theirs, ours map[string]string) []string {
	var found []string
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		a, inTheirs := theirs[path]
		if b, inOurs := ours[path]; a != b || inTheirs != inOurs {
			found = append(found, fmt.Sprintf("%s: Trainer %.80q, ours %.80q", path, a, b))
		}
	}
	return found
}

func annotated(objects ...*unstructured.Unstructured) (names []string) {
	for _, u := range objects {
		if u != nil {
			names = append(names, strings.FieldsFunc(u.GetAnnotations()[differences], func(r rune) bool { return r == ',' })...)
		}
	}
	return names
}

// comparison compares our scenario with Trainer's.
type comparison struct {
	*testing.T

	table table
	// jobSets counts those compared, and identical those with no difference.
	jobSets, identical, verdicts int
}

var fieldPath = regexp.MustCompile(`denied the request: \[?((?:spec|metadata)\.\w+)`)

// sameVerdict reports whether both agree. If they do not, the table must say why.
func (j *comparison) sameVerdict(what string, theirs, ours verdict) bool {
	j.verdicts++
	same := (theirs.refusal == "") == (ours.refusal == "")
	blamed := fieldPath.FindStringSubmatch(theirs.refusal)
	if same && (theirs.refusal != "" || len(theirs.warnings) == len(ours.warnings)) && (blamed == nil || strings.Contains(ours.refusal, blamed[1])) {
		return true
	}
	if !j.explained(ours.refusal+strings.Join(ours.warnings, "")) && !j.explained(theirs.refusal+strings.Join(theirs.warnings, "")) {
		j.Errorf("%s: verdicts differ\nTrainer: %+v\nours:    %+v", what, theirs, ours)
	}
	return same
}

// explained reports whether a message has the words of one of the table's rows.
func (j *comparison) explained(message string) (found bool) {
	for _, row := range j.table {
		if slices.ContainsFunc(row.phrases, func(phrase string) bool { return strings.Contains(message, phrase) }) {
			row.seen++
			found = true
		}
	}
	return found
}

// coveredByTable reports whether one of the named differences covers a change.
func (j *comparison) coveredByTable(names []string, change string) bool {
	path, _, _ := strings.Cut(change, ": Trainer ")
	covered := false
	for _, name := range names {
		if row := j.table[name]; row != nil && slices.ContainsFunc(row.fields, func(field string) bool { return strings.Contains(path+"/", "/"+field+"/") }) {
			row.seen++
			covered = true
		}
	}
	return covered
}

// compareState returns whether the comparison could be made.
func (j *comparison) compareState(what string, theirs, ours state) bool {
	names := annotated(ours.jobSet())
	for _, name := range names {
		if j.table[name] == nil {
			j.Errorf("%s: the table has no row %q", what, name)
		}
	}
	lacksGroup := strings.Contains(theirs.stuck, "PodGroup") || strings.Contains(theirs.stuck, "Workload.scheduling.k8s.io")
	if lacksGroup && ours.done() && j.explained(theirs.stuck) {
		return false
	}
	if !theirs.done() || !ours.done() {
		switch {
		case strings.Contains(theirs.stuck, noPriorityClass) && strings.Contains(ours.stuck, noPriorityClass) && j.explained(ours.stuck):
		case theirs.done():
			j.Errorf("%s: only Trainer carried it out: %s", what, conditions(ours.job))
		case strings.Contains(theirs.stuck, "spec.replicatedJobs: Invalid") && slices.Contains(names, "gpu-choice"):
			// Trainer made another random choice, and JobSet refused it.
		case ours.done() && !j.explained(theirs.stuck):
			j.Errorf("%s: only we carried it out. Trainer says: %.500s", what, theirs.stuck)
		}
		return false
	}
	const resumed = "Suspended=False (Resumed: TrainJob is resumed)\n"
	a, b := conditions(theirs.job), conditions(ours.job)
	if strings.Contains(a, resumed) && j.explained(resumed) {
		a = strings.Replace(a, resumed, "", 1)
	}
	if a != b {
		j.Errorf("%s: conditions: Trainer %s, ours %s", what, a, b)
	}
	if a, b := slices.Sorted(maps.Keys(theirs.children)), slices.Sorted(maps.Keys(ours.children)); !slices.Equal(a, b) {
		j.Errorf("%s: children: Trainer %q, ours %q. Trainer says: %.500s", what, a, b, theirs.stuck)
		return false
	}
	for key, child := range ours.children {
		if child.GetLabels()[nameLabel] != ours.job.GetName() {
			j.Errorf("%s: %s lacks the label", what, key)
		}
		found := changes(flatten(j.T, theirs.children[key]), flatten(j.T, child))
		if child.GetKind() == "JobSet" {
			j.checkJobSet(what, theirs.jobSet(), child, len(found) == 0)
		}
		allowed := annotated(ours.jobSet(), child)
		if found = slices.DeleteFunc(found, func(change string) bool { return j.coveredByTable(allowed, change) }); len(found) > 0 {
			j.Errorf("%s: %s differs, beyond %q:\n%s", what, key, allowed, strings.Join(found[:min(len(found), 8)], "\n"))
		}
	}
	return true
}

func (j *comparison) checkJobSet(what string, theirs, ours *unstructured.Unstructured, identical bool) {
	j.jobSets++
	if !identical {
		return
	}
	j.identical++
	// Trainer picks among GPU names at random, and so is sometimes right.
	if names := annotated(ours); len(names) > 0 && !slices.Contains(names, "gpu-choice") {
		j.Errorf("%s: the JobSet equals Trainer's, but says %q", what, names)
	}
	// Trainer's next apply removes what we own and it does not set, and cannot remove what we do not own.
	if found := changes(owned(j.T, theirs), owned(j.T, ours)); len(found) > 0 {
		j.Errorf("%s: the manager trainer owns other fields:\n%s", what, strings.Join(found[:min(len(found), 8)], "\n"))
	}
}

// owned returns the paths that the manager "trainer" has applied, but for those that only hold a zero value.
func owned(t *testing.T, jobSet *unstructured.Unstructured) map[string]string {
	flat := map[string]string{}
	for _, entry := range jobSet.GetManagedFields() {
		if entry.Manager == "trainer" {
			var fields any
			cluster.Must(t, json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields))
			leaves(string(entry.Operation), fields, flat)
		}
	}
	maps.DeleteFunc(flat, func(path, _ string) bool { return ignoredOwnership.MatchString(path) })
	return flat
}

var ignoredOwnership = regexp.MustCompile(`/f:ownerReferences/|` + nameLabel + `|` + differences + `|/\.$|/f:(metadata|resources|value|readOnly|hostNetwork|divisor)$`)

func (j *comparison) compare(theirs, ours *scenario, jobs []trainJob) {
	for name, v := range ours.runtimes {
		j.sameVerdict("runtime "+name, theirs.runtimes[name], v)
	}
	for _, job := range jobs {
		name := job.name
		_ = j.sameVerdict(name, theirs.created.verdicts[name], ours.created.verdicts[name]) && ours.created.verdicts[name].refusal == "" &&
			j.compareState(name, theirs.created.states[name], ours.created.states[name]) &&
			j.sameVerdict(name+", edited", theirs.edited.verdicts[name], ours.edited.verdicts[name]) &&
			j.compareState(name+", edited", theirs.edited.states[name], ours.edited.states[name])
	}
}
