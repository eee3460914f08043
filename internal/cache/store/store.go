// Package store keeps objects packed: each is a delta against a similar object, behind a small header that routing and
// selectors can read. A [Packer] makes entries, and a [Store] indexes them and counts their memory.
package store

import "strings"

// Store holds entries by namespace and name. The caller locks: Get, List, Len and Bytes may run together, and the
// other methods need the store to themselves.
type Store struct {
	namespaces  table[string, *namespaceEntries]
	sharedMetas uses[*sharedMeta]
	// bases counts the entries that use each base. A base need not be in the store itself.
	bases   uses[*Entry]
	indexes []*BuiltIndex
	count   int
	bytes   int64 // all but the tables and indexes above
	spilled int64
}

// New returns an empty store.
func New() *Store { return &Store{} }

// Get returns the entry, or nil.
func (s *Store) Get(namespace, name string) *Entry {
	if names := s.namespaces.items[namespace]; names != nil {
		return names.get(name)
	}
	return nil
}

// Put stores an entry and returns the one that it replaces, or nil.
func (s *Store) Put(e *Entry) (old *Entry) {
	names := s.namespaces.items[e.Namespace()]
	if names == nil {
		names = &namespaceEntries{}
		s.namespaces.set(strings.Clone(e.Namespace()), names)
	}
	old = names.get(e.Name())
	if old == e {
		return old // A relist puts unchanged entries back.
	}
	s.account(e, 1)
	s.bytes -= names.size()
	names.put(e)
	s.bytes += names.size()
	if old != nil {
		s.account(old, -1)
	}
	for _, index := range s.indexes {
		index.update(old, e)
	}
	return old
}

// Delete removes an entry and returns it, or nil.
func (s *Store) Delete(namespace, name string) (old *Entry) {
	if old = s.Get(namespace, name); old == nil {
		return nil
	}
	names := s.namespaces.items[namespace]
	s.bytes -= names.size()
	names.delete(name)
	s.bytes += names.size()
	if names.empty() {
		s.namespaces.delete(namespace)
	}
	s.account(old, -1)
	for _, index := range s.indexes {
		index.update(old, nil)
	}
	return old
}

// List returns the entries of a namespace, or all for "", in no order.
func (s *Store) List(namespace string) []*Entry {
	if namespace != "" {
		names := s.namespaces.items[namespace]
		if names == nil {
			return nil
		}
		return names.appendEntries(nil)
	}
	all := make([]*Entry, 0, s.count)
	for _, names := range s.namespaces.items {
		all = names.appendEntries(all)
	}
	return all
}

// Len returns the number of entries.
func (s *Store) Len() int { return s.count }

// Bytes returns the heap that the store keeps alive: entries, shared metadata, bases, tables and indexes. What
// two stores share counts in both.
func (s *Store) Bytes() int64 {
	total := s.bytes + s.namespaces.size() + s.sharedMetas.size() + s.bases.size()
	for _, index := range s.indexes {
		total += index.bytes + index.buckets.size() + index.filed.size()
	}
	return total
}

// SpilledBytes returns the size of the bodies that are in a file, which [Store.Bytes] leaves out.
func (s *Store) SpilledBytes() int64 { return s.spilled }

// account counts an entry in (1) or out (-1), while the store's tables do not hold it.
func (s *Store) account(e *Entry, sign int32) {
	s.count += int(sign)
	if s.bases.items[e] == 0 {
		s.retain(e, sign)
	}
}

// retain counts an entry's memory in or out, and with it whatever the entry is the first or last to use.
func (s *Store) retain(e *Entry, sign int32) {
	s.bytes += int64(sign) * e.Size()
	s.spilled += int64(sign) * e.spilledSize()
	if e.isDictionary() {
		return
	}
	if s.sharedMetas.add(e.sharedMeta, sign) {
		s.bytes += int64(sign) * e.sharedMeta.size()
	}
	base := e.base
	if base != fixedDictionary && s.bases.add(base, sign) && (base.isDictionary() || s.Get(base.Namespace(), base.Name()) != base) {
		s.retain(base, sign)
	}
}
