package store

// namespaceEntries holds one namespace's entries by name. A watch often selects one object in each namespace, so a single
// entry is held without a table, which would take room for eight.
type namespaceEntries struct {
	// only is nil while byName is in use.
	only   *Entry
	byName table[string, *Entry]
}

func (n *namespaceEntries) get(name string) *Entry {
	if n.only != nil && n.only.Name() == name {
		return n.only
	}
	return n.byName.items[name]
}

func (n *namespaceEntries) put(e *Entry) {
	if n.only != nil && n.only.Name() != e.Name() {
		n.byName.set(n.only.Name(), n.only)
		n.only = nil
	}
	if len(n.byName.items) == 0 {
		n.only = e
		return
	}
	n.byName.set(e.Name(), e) // replaces the key too, which is a part of the old entry
}

// delete removes an entry that the namespace holds.
func (n *namespaceEntries) delete(name string) {
	n.only = nil
	n.byName.delete(name)
}

func (n *namespaceEntries) empty() bool { return n.only == nil && len(n.byName.items) == 0 }

func (n *namespaceEntries) appendEntries(dst []*Entry) []*Entry {
	if n.only != nil {
		return append(dst, n.only)
	}
	return n.byName.appendValues(dst)
}

func (n *namespaceEntries) size() int64 {
	if n.empty() {
		return 0
	}
	return allocated(sizeOf[namespaceEntries]()) + n.byName.size()
}
