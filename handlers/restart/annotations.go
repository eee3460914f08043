package restart

import (
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// optInLabel has the effect of autoKey.
	optInLabel = "restart-on-change"

	reloaderDomain = "reloader.stakater.com/"
	autoKey        = reloaderDomain + "auto"
	searchKey      = reloaderDomain + "search"
	matchKey       = reloaderDomain + "match"
	ignoreKey      = reloaderDomain + "ignore"
	pausePeriodKey = "deployment." + reloaderDomain + "pause-period"
	// Reloader writes these two.
	pausedAtKey     = "deployment." + reloaderDomain + "paused-at"
	lastReloadedKey = reloaderDomain + "last-reloaded-from"
)

// These bound the work that one workload's patterns can cause.
const (
	maxPatterns            = 100
	maxPatternBytes        = 256
	maxPatternInstructions = 2000
)

// compile returns nil for a pattern that is invalid or too large. It anchors the pattern as Reloader does, with no group around it.
func compile(pattern string) *regexp.Regexp {
	if len(pattern) > maxPatternBytes {
		return nil
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternInstructions {
		return nil
	}
	compiled, _ := regexp.Compile("^" + pattern + "$")
	return compiled
}

// rules is what a workload's annotations ask for.
type rules struct {
	byKind   map[string]kindRules
	labelled bool
	pause    time.Duration
	// problems describes the annotations that have no effect.
	problems []string
}

// kindRules says which sources of one kind are followed.
type kindRules struct {
	auto, search    bool
	names, excluded []string
	patterns        []*regexp.Regexp
}

func rulesOf(w *workload, autoReloadAll bool) rules {
	r := rules{byKind: map[string]kindRules{}, labelled: w.Labels[optInLabel] == "true"}
	known := []string{autoKey, searchKey, pausedAtKey, lastReloadedKey}
	for _, kind := range sourceKinds {
		prefix := strings.ToLower(kind.Kind)
		namesKey, kindAutoKey, excludeKey := prefix+"."+reloaderDomain+"reload", prefix+"."+autoKey, prefix+"s.exclude."+reloaderDomain+"reload"
		known = append(known, namesKey, kindAutoKey, excludeKey)
		// As in Reloader, the Pod template's annotations count only if the workload has none for this kind.
		from := w.Annotations
		if !slices.ContainsFunc([]string{namesKey, kindAutoKey, autoKey, searchKey}, func(key string) bool { _, has := from[key]; return has }) {
			from = w.Spec.Template.Annotations
		}
		excluded, has := w.Annotations[excludeKey]
		if !has {
			excluded = from[excludeKey]
		}
		k := kindRules{
			auto:     r.labelled || isTrue(from[autoKey]) || isTrue(from[kindAutoKey]) || autoReloadAll && from[autoKey]+from[kindAutoKey] == "",
			search:   from[searchKey] == "true",
			excluded: splitList(excluded),
		}
		for _, item := range splitList(from[namesKey]) {
			if len(validation.IsDNS1123Subdomain(item)) == 0 {
				k.names = append(k.names, item)
			} else if len(k.patterns) == maxPatterns {
				r.problems = append(r.problems, fmt.Sprintf("%s: only the first %d patterns count", namesKey, maxPatterns))
				break
			} else if pattern := compile(item); pattern != nil {
				k.patterns = append(k.patterns, pattern)
			} else {
				r.problems = append(r.problems, fmt.Sprintf("%s: %.100q is neither a name nor a short regular expression", namesKey, item))
			}
		}
		r.byKind[kind.Kind] = k
	}
	if text, has := w.Annotations[pausePeriodKey]; has && w.ref.Kind.Kind == deployment {
		known = append(known, pausePeriodKey)
		var err error
		if r.pause, err = time.ParseDuration(text); err != nil || r.pause < 0 {
			r.problems = append(r.problems, fmt.Sprintf("%s: %.100q is not a duration, such as 5m", pausePeriodKey, text))
		}
	}
	for _, key := range union(slices.Collect(maps.Keys(w.Annotations)), slices.Collect(maps.Keys(w.Spec.Template.Annotations))) {
		if strings.Contains(key, reloaderDomain) && !slices.Contains(known, key) {
			r.problems = append(r.problems, key+" is not supported here")
		}
	}
	r.problems = r.problems[:min(len(r.problems), 10)]
	return r
}

// followsAny reports whether any source could restart the workload.
func (r rules) followsAny() bool {
	for _, k := range r.byKind {
		if k.auto || k.search || len(k.names)+len(k.patterns) > 0 {
			return true
		}
	}
	return false
}

// named reports whether the annotations give a source's name, or a pattern for it.
func (k kindRules) named(name string) bool {
	return slices.Contains(k.names, name) || slices.ContainsFunc(k.patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
}

// follows reports whether a change to a source with these annotations restarts the workload.
func (k kindRules) follows(name string, annotations map[string]string, referenced bool) bool {
	if annotations[ignoreKey] == "true" || slices.Contains(k.excluded, name) {
		return false
	}
	return k.named(name) || referenced && (k.auto || k.search && annotations[matchKey] == "true")
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(text)
	return value
}

func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
