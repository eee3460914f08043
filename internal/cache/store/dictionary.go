package store

import "weak"

// A dictionary is a base with no identity: the text of one object, which other objects of its kind mostly repeat.
// Because it is one object, it costs no more than an unpacked entry would, even when only one entry still uses it.

const maxDictionary = 32 << 10

// fixedDictionary is for Secrets, so that a Secret's data is never kept after its deletion and never affects another
// Secret's packed size. It is also for a watch's first few objects.
var fixedDictionary = newDictionary([]byte(`"annotations":{"kubernetes.io/service-account.name":"` +
	`"labels":{"app.kubernetes.io/name":"","app.kubernetes.io/managed-by":"` +
	`"data":{"ca.crt":"","tls.crt":"","tls.key":""},"immutable":true,"type":"Opaque"}` +
	`{"kind":"Secret","apiVersion":"v1","metadata":{"name":"","namespace":"","uid":"","resourceVersion":"` +
	`","creationTimestamp":"20Z","ownerReferences":[{"apiVersion":"/v1alpha1","kind":"","name":"","uid":"` +
	`","controller":true,"blockOwnerDeletion":true}]}}`))

func newDictionary(text []byte) *Entry {
	return &Entry{body: literalBody(text[:min(len(text), maxDictionary)])}
}

func (e *Entry) isDictionary() bool { return e.base == nil }

const (
	// A trial starts once the output since the last one is this many times the size of a dictionary,
	// which bounds the share of memory that new dictionaries can take.
	trialSpacing = 8
	// Each lost trial doubles the spacing, up to this many times.
	maxTrialBackoff = 4
	// trialLength is how many objects a trial packs both ways.
	trialLength = 4
)

// learner keeps a watch's dictionary up to date. Now and then an object becomes a rival dictionary, and replaces the
// current one if it packs the next few objects into two thirds of the space. So data that does not change shape keeps
// one dictionary, however often it is updated.
type learner struct {
	// current is weak: entries alone keep a dictionary alive.
	current weak.Pointer[Entry]
	output  int // bytes since the last trial
	losses  int

	rival                    *Entry
	objects                  int
	currentBytes, rivalBytes int
}

// pack packs an entry against the dictionary.
func (l *learner) pack(c *codec, e *Entry, text []byte) {
	dictionary := l.current.Value()
	if dictionary == nil {
		dictionary = newDictionary(text)
		*l = learner{current: weak.Make(dictionary)}
	}
	e.base, e.body = dictionary, string(c.pack(e, dictionary, text))
	if l.rival == nil {
		if l.output += len(e.body); l.output >= min(len(text), maxDictionary)*trialSpacing<<l.losses {
			l.rival = newDictionary(text)
		}
		return
	}
	body := c.pack(e, l.rival, text)
	l.objects++
	l.currentBytes += len(e.body)
	l.rivalBytes += len(body)
	switch {
	case !muchSmaller(l.rivalBytes, l.currentBytes):
		*l = learner{current: l.current, losses: min(l.losses+1, maxTrialBackoff)}
	case l.objects == trialLength:
		e.base, e.body = l.rival, string(body)
		*l = learner{current: weak.Make(l.rival)}
	}
}

// muchSmaller reports whether a saving is worth keeping another base for.
func muchSmaller(size, than int) bool { return 3*size <= 2*than }
