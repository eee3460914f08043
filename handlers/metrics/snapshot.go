package metrics

import (
	"iter"
	"unique"

	"github.com/watchwright/watchwright/internal/exposition"
)

// snapshot is a table's series at one moment, so that a slow scraper holds no lock.
type snapshot struct {
	objects []objectSamples
	sums    map[unique.Handle[series]]float64
}

type objectSamples struct {
	namespace, name string
	samples         []sample
}

func (t *table) snapshot() snapshot {
	t.mu.RLock()
	defer t.mu.RUnlock()
	now := snapshot{sums: make(map[unique.Handle[series]]float64, len(t.addends))}
	now.objects = make([]objectSamples, 0, min(len(t.samples), t.count-len(t.addends)))
	for key, samples := range t.samples {
		onlySums := true
		for _, s := range samples {
			if s.series.Value().family.sum {
				now.sums[s.series] += s.value
			} else {
				onlySums = false
			}
		}
		if !onlySums {
			now.objects = append(now.objects, objectSamples{key.Namespace, key.Name, samples})
		}
	}
	return now
}

func (now snapshot) of(f *family) iter.Seq2[[]exposition.Label, float64] {
	return func(yield func([]exposition.Label, float64) bool) {
		var labels []exposition.Label
		if f.sum {
			for s, sum := range now.sums {
				if s.Value().family == f && !yield(s.Value().appendLabels(nil), sum) {
					return
				}
			}
			return
		}
		for _, o := range now.objects {
			for _, s := range o.samples {
				if s.series.Value().family != f {
					continue
				}
				labels = append(s.series.Value().appendLabels(labels[:0]), exposition.Label{Name: nameLabel, Value: o.name}, exposition.Label{Name: namespaceLabel, Value: o.namespace})
				if !yield(labels, s.value) {
					return
				}
			}
		}
	}
}
