package kueue

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/fieldpath"
	"github.com/watchwright/watchwright/watchconfig"
)

// maxPodSets is the limit in the Workload CRD.
const maxPodSets = 8

type config struct {
	Kinds []kindConfig `json:"kinds"`
}

type kindConfig struct {
	APIVersion    string         `json:"apiVersion"`
	Kind          string         `json:"kind"`
	Suspend       string         `json:"suspend"`
	StartTime     string         `json:"startTime"`
	PriorityClass string         `json:"priorityClass"`
	PodSets       []podSetConfig `json:"podSets"`
	Active        string         `json:"active"`
	Finished      string         `json:"finished"`
	Failed        string         `json:"failed"`
	Ready         string         `json:"ready"`
}

type podSetConfig struct {
	Name     string `json:"name"`
	Template string `json:"template"`
	Count    string `json:"count"`
	MaxCount string `json:"maxCount"`
}

// kind is a compiled kindConfig. Optional paths and rules that were left out are nil.
type kind struct {
	gvk                               schema.GroupVersionKind
	suspend, startTime, priorityClass []string
	podSets                           []podSetPaths
	active, finished, failed, ready   *expression.Expression
	// selectors are the label selectors of the kind's watches.
	selectors []string
	// namespaces lists where the kind is watched. The empty string means everywhere.
	namespaces []string
}

type podSetPaths struct {
	name                      string
	template, count, maxCount []string
}

func (c kindConfig) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(c.APIVersion, c.Kind)
}

// resolve compiles the description or the preset of each watched job kind. Its error lists every problem.
func (c config) resolve(watches []watchconfig.Watch) ([]*kind, error) {
	var p problems
	jobs := p.jobKinds(watches)
	var kinds []*kind
	described := map[schema.GroupVersionKind]bool{}
	for i, kc := range c.Kinds {
		at := fmt.Sprintf("config.kinds[%d]", i)
		switch gvk := kc.gvk(); {
		case described[gvk]:
			p.add(at, "%s %s is described twice", kc.APIVersion, kc.Kind)
		case !slices.Contains(jobs, gvk):
			p.add(at, "no watch of apiVersion %q and kind %q lists this handler", kc.APIVersion, kc.Kind)
		}
		described[kc.gvk()] = true
		kinds = append(kinds, p.compile(at, kc))
	}
	for _, gvk := range jobs {
		if described[gvk] {
			continue
		}
		i := slices.IndexFunc(presets, func(kc kindConfig) bool { return kc.gvk() == gvk })
		if i < 0 {
			p.add("config.kinds", "%s %s has no preset: describe it here", gvk.GroupVersion(), gvk.Kind)
			continue
		}
		kinds = append(kinds, p.compile("preset", presets[i]))
	}
	for _, k := range kinds {
		k.namespaces = watchedNamespaces(watches, k.gvk)
		for _, w := range watches {
			if w.Owner == nil && w.GroupVersionKind() == k.gvk {
				k.selectors = append(k.selectors, w.LabelSelector)
			}
		}
	}
	return kinds, errors.Join(p...)
}

type problems []error

func (p *problems) add(at, format string, args ...any) {
	*p = append(*p, fmt.Errorf("%s: %s", at, fmt.Sprintf(format, args...)))
}

// jobKinds returns the kinds of the watches without an owner, and checks that their Workloads are watched too.
func (p *problems) jobKinds(watches []watchconfig.Watch) []schema.GroupVersionKind {
	var jobs []schema.GroupVersionKind
	for _, w := range watches {
		gvk := w.GroupVersionKind()
		if w.Owner != nil || slices.Contains(jobs, gvk) {
			continue
		}
		at := fmt.Sprintf("watch %q", w.Name)
		if gvk.GroupKind() == workloadKind.GroupKind() {
			p.add(at, "a watch of Workloads needs the job kind as its owner")
			continue
		}
		if slices.ContainsFunc(jobs, func(j schema.GroupVersionKind) bool { return j.GroupKind() == gvk.GroupKind() }) {
			p.add(at, "%s is already watched at another version", gvk.Kind)
			continue
		}
		jobs = append(jobs, gvk)
		if !slices.ContainsFunc(watches, func(w watchconfig.Watch) bool { return watchesWorkloadsOf(w, gvk) }) {
			p.add(at, "no admission would be noticed: add a watch of %s Workload with the labelSelector %s and the owner %s",
				kueueVersion, jobLabel, gvk.Kind)
		}
	}
	return jobs
}

func watchesWorkloadsOf(w watchconfig.Watch, job schema.GroupVersionKind) bool {
	selector, err := labels.Parse(w.LabelSelector)
	return err == nil && selector.Matches(labels.Set{jobLabel: "any", jobUIDLabel: "any"}) &&
		w.GroupVersionKind() == workloadKind && w.Subject().GroupKind() == job.GroupKind()
}

const required, optional = true, false

func (p *problems) compile(at string, c kindConfig) *kind {
	k := &kind{
		gvk:           c.gvk(),
		suspend:       p.path(at+".suspend", c.Suspend, required),
		startTime:     p.path(at+".startTime", c.StartTime, optional),
		priorityClass: p.path(at+".priorityClass", c.PriorityClass, optional),
		active:        p.rule(at+".active", c.Active, required),
		finished:      p.rule(at+".finished", c.Finished, required),
		failed:        p.rule(at+".failed", c.Failed, optional),
		ready:         p.rule(at+".ready", c.Ready, optional),
	}
	if k.startTime != nil && (len(k.startTime) < 2 || k.startTime[0] != "status") {
		p.add(at+".startTime", "must be a field under status")
	}
	if n := len(c.PodSets); n < 1 || n > maxPodSets {
		p.add(at+".podSets", "must have 1 to %d entries, not %d", maxPodSets, n)
	}
	for i, ps := range c.PodSets {
		at := fmt.Sprintf("%s.podSets[%d]", at, i)
		paths := podSetPaths{
			name:     ps.Name,
			template: p.path(at+".template", ps.Template, required),
			count:    p.path(at+".count", ps.Count, optional),
			maxCount: p.path(at+".maxCount", ps.MaxCount, optional),
		}
		if why := validation.IsDNS1123Label(ps.Name); why != nil {
			p.add(at+".name", "%s", strings.Join(why, "; "))
		}
		for _, earlier := range k.podSets {
			if earlier.name == ps.Name {
				p.add(at+".name", "%q is used twice", ps.Name)
			}
			if paths.template != nil && slices.Equal(earlier.template, paths.template) {
				p.add(at+".template", "is also the template of %q", earlier.name)
			}
		}
		k.podSets = append(k.podSets, paths)
	}
	return k
}

func (p *problems) path(at, text string, needed bool) []string {
	return parseField(p, at, text, needed, fieldpath.Parse)
}

func (p *problems) rule(at, text string, needed bool) *expression.Expression {
	return parseField(p, at, text, needed, func(expr string) (*expression.Expression, error) { return expression.CompileBool(expr, "object") })
}

func parseField[T any](p *problems, at, text string, needed bool, parse func(string) (T, error)) (value T) {
	if text == "" {
		if needed {
			p.add(at, "is required")
		}
		return value
	}
	value, err := parse(text)
	if err != nil {
		p.add(at, "%v", err)
	}
	return value
}
