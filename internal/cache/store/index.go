package store

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Index says under which values an object is found. Indexes with the same name must be the same.
type Index struct {
	Name   string
	Values func(*Entry) []string
	// fromHeader says that Values is cheap, and always returns the same values for the same entry.
	fromHeader bool
}

// OwnerIndex finds an object under the UID of each of its owners.
var OwnerIndex = Index{Name: "owner", Values: func(entry *Entry) []string { return OwnerUIDs(entry.Metadata()) }}

// OwnerUIDs returns none for metadata that could not be read.
func OwnerUIDs(meta *metav1.ObjectMeta, err error) (uids []string) {
	if err == nil {
		for _, ref := range meta.OwnerReferences {
			uids = append(uids, string(ref.UID))
		}
	}
	return uids
}

// LabelIndex finds an entry under its value of a label.
func LabelIndex(key string) Index {
	return Index{Name: "label " + key, fromHeader: true, Values: func(entry *Entry) []string {
		if entry.Labels().Has(key) {
			return []string{entry.Labels().Get(key)}
		}
		return nil
	}}
}

// BuiltIndex holds the entries of each value, sorted by namespace and name. A sorted slice costs eight bytes an entry,
// and the entries of one namespace are next to each other in it.
type BuiltIndex struct {
	Index
	buckets table[string, []*Entry]
	// filed lists the values that each entry is under, unless they are from its header. Asking again would unpack the
	// entry, and could give other values.
	filed table[*Entry, string]
	bytes int64 // of the values and the slices
}

// BuildIndex indexes entries, which it reorders.
func BuildIndex(index Index, entries []*Entry) *BuiltIndex {
	b := &BuiltIndex{Index: index}
	slices.SortFunc(entries, compareNames)
	for _, e := range entries {
		b.update(nil, e)
	}
	return b
}

// AddIndex adds an index that was built from exactly the store's entries.
func (s *Store) AddIndex(b *BuiltIndex) { s.indexes = append(s.indexes, b) }

// HasIndex reports whether an index has been built.
func (s *Store) HasIndex(name string) bool {
	return slices.ContainsFunc(s.indexes, func(b *BuiltIndex) bool { return b.Name == name })
}

// Lookup returns the entries of a namespace, or of all for "", that an index has under a value. The first lookup
// builds the index, and the store maintains it from then on. The result is valid until the store changes.
func (s *Store) Lookup(index Index, namespace, value string) []*Entry {
	at := slices.IndexFunc(s.indexes, func(b *BuiltIndex) bool { return b.Name == index.Name })
	if at < 0 {
		at = len(s.indexes)
		s.AddIndex(BuildIndex(index, s.List("")))
	}
	entries := s.indexes[at].buckets.items[value]
	if namespace == "" {
		return entries
	}
	entries = entries[sort.Search(len(entries), func(i int) bool { return entries[i].Namespace() >= namespace }):]
	return entries[:sort.Search(len(entries), func(i int) bool { return entries[i].Namespace() > namespace })]
}

// DropIndex frees an index. A later lookup builds it again.
func (s *Store) DropIndex(name string) {
	s.indexes = slices.DeleteFunc(s.indexes, func(b *BuiltIndex) bool { return b.Name == name })
}

// update replaces old with entry. Either may be nil.
func (b *BuiltIndex) update(old, entry *Entry) {
	var values []string
	if entry != nil {
		values = b.Values(entry)
	}
	if old != nil {
		for _, value := range b.unfile(old) {
			bucket := b.buckets.items[value]
			if at, found := slices.BinarySearchFunc(bucket, old, compareNames); found && !slices.Contains(values, value) {
				b.setBucket(value, slices.Delete(bucket, at, at+1))
			}
		}
	}
	if len(values) > 0 && !b.fromHeader {
		list := string(appendList(nil, values...))
		if bucket := b.buckets.items[values[0]]; len(bucket) > 0 && b.filed.items[bucket[0]] == list {
			list = b.filed.items[bucket[0]] // They share it, but each is charged, since either may stay.
		}
		b.filed.set(entry, list)
		b.bytes += allocated(len(list))
	}
	for _, value := range values {
		bucket := b.buckets.items[value]
		if at, found := slices.BinarySearchFunc(bucket, entry, compareNames); found {
			bucket[at] = entry
		} else {
			b.setBucket(value, slices.Insert(bucket, at, entry))
		}
	}
}

// unfile forgets the values that an entry is under, and returns them.
func (b *BuiltIndex) unfile(e *Entry) (values []string) {
	if b.fromHeader {
		return b.Values(e)
	}
	list := b.filed.items[e]
	b.filed.delete(e)
	b.bytes -= allocated(len(list))
	for list != "" {
		var value string
		value, list = cut(list)
		values = append(values, value)
	}
	return values
}

func (b *BuiltIndex) setBucket(value string, bucket []*Entry) {
	size := func(bucket []*Entry) int64 { return allocated(len(value)) + int64(cap(bucket)*sizeOf[*Entry]()) }
	if before, ok := b.buckets.items[value]; ok {
		b.bytes -= size(before)
	}
	if len(bucket) == 0 {
		b.buckets.delete(value)
		return
	}
	if len(bucket) < cap(bucket)/4 {
		bucket = slices.Clone(bucket)
	}
	b.buckets.set(strings.Clone(value), bucket) // The value may be a substring of something large.
	b.bytes += size(bucket)
}

func compareNames(a, b *Entry) int {
	return cmp.Or(strings.Compare(a.Namespace(), b.Namespace()), strings.Compare(a.Name(), b.Name()))
}
