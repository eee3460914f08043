package watchconfig

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// ConfirmAlways is the value of a handler's Confirm that confirms every edit in advance.
const ConfirmAlways = "always"

// digestFormat begins with a letter, so that no YAML tool takes a digest for a number.
var digestFormat = regexp.MustCompile(`^[a-f][0-9a-f]{9}$`)

// Digest identifies what decides which objects the handler wants: its type, its config, and the objects that its watches
// select. Comments, formatting, and settings that only change the cost, such as workers or fields, do not count. watches may
// include those of other handlers.
//
// Digests are stored on parents and written in specs, so the way that they are worked out must never change.
func (h Handler) Digest(watches []Watch) string {
	var scopes []string
	for _, w := range watches {
		if w.Owner == nil && slices.Contains(w.Handlers, h.Name) {
			namespaces := strings.Join(slices.Sorted(slices.Values(w.Namespaces)), ",")
			scopes = append(scopes, strings.Join([]string{
				w.APIVersion, w.Kind, w.LabelSelector, w.FieldSelector, w.AnnotationSelector, w.NamespaceSelector, namespaces,
			}, "\x00"))
		}
	}
	slices.Sort(scopes)
	data, _ := json.Marshal(append([]string{cmp.Or(h.Type, h.Name), string(h.Config)}, slices.Compact(scopes)...)) // Strings cannot fail.
	return digestOf(data)
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return string('a'+rune(sum[0]%6)) + hex.EncodeToString(sum[1:])[:9]
}

// Confirms reports whether the handler's entry confirms the deletions that follow from the spec with this digest.
func (h Handler) Confirms(digest string) bool {
	return h.Confirm == ConfirmAlways || h.Confirm == digest || h.Confirm == digestOf([]byte(digest))
}

// NextConfirm returns the value of Confirm to ask for when deletions are held. That is the digest, unless the entry has it
// already: the line was then left in through an edit that has been undone, and a second value stands for the same spec.
func (h Handler) NextConfirm(digest string) string {
	if h.Confirm == digest {
		return digestOf([]byte(digest))
	}
	return digest
}
