package crcache

import toolscache "k8s.io/client-go/tools/cache"

// syncState has the methods by which client-go asks whether something has synced. From v0.36 one of them returns a type
// that v0.35 lacks, so no code can declare it for both. They are borrowed from an empty queue, which has synced once it
// has been given its list.
type syncState struct {
	toolscache.ResourceEventHandlerRegistration
	synced chan struct{}
}

func newSyncState() syncState {
	return syncState{toolscache.NewFIFO(toolscache.MetaNamespaceKeyFunc), make(chan struct{})}
}

// markSynced must be called only once.
func (s syncState) markSynced() {
	_ = s.ResourceEventHandlerRegistration.(*toolscache.FIFO).Replace(nil, "") // An empty list cannot fail.
	close(s.synced)
}
