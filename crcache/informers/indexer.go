package informers

import (
	"reflect"

	toolscache "k8s.io/client-go/tools/cache"
)

// indexer decodes what client-go's indexer returns. An object that a test adds to it directly is held as it is.
type indexer struct {
	toolscache.Indexer
	informer *informer
}

// onItems makes index functions take the informer's items.
func (i *informer) onItems(indexers toolscache.Indexers) toolscache.Indexers {
	wrapped := toolscache.Indexers{}
	for name, index := range indexers {
		// Nearly every informer has this index, which needs only an entry's header.
		if wrapped[name] = index; reflect.ValueOf(index).Pointer() == reflect.ValueOf(toolscache.MetaNamespaceIndexFunc).Pointer() {
			continue
		}
		wrapped[name] = func(item any) ([]string, error) {
			obj, err := i.unpack(item)
			if err != nil {
				return nil, err
			}
			return index(obj)
		}
	}
	return wrapped
}

func (x indexer) one(item any, exists bool, err error) (any, bool, error) {
	if err == nil {
		item, err = x.informer.unpack(item)
	}
	return item, exists, err
}

func (x indexer) all(items []any, err error) ([]any, error) {
	for at := 0; at < len(items) && err == nil; at++ {
		items[at], err = x.informer.unpack(items[at])
	}
	if err != nil {
		return nil, err
	}
	return items, nil
}

func (x indexer) Get(obj any) (any, bool, error)            { return x.one(x.Indexer.Get(obj)) }
func (x indexer) GetByKey(key string) (any, bool, error)    { return x.one(x.Indexer.GetByKey(key)) }
func (x indexer) List() []any                               { return must(x.all(x.Indexer.List(), nil)) }
func (x indexer) Index(name string, obj any) ([]any, error) { return x.all(x.Indexer.Index(name, obj)) }
func (x indexer) ByIndex(name, value string) ([]any, error) {
	return x.all(x.Indexer.ByIndex(name, value))
}

func (x indexer) AddIndexers(indexers toolscache.Indexers) error {
	return x.Indexer.AddIndexers(x.informer.onItems(indexers))
}
