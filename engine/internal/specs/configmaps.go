package specs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/specfile"
)

// ConfigMapKind is the kind that [FollowConfigMaps] watches.
var ConfigMapKind = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}

// FollowConfigMaps calls report with the specs in the ConfigMaps that a label selector matches in one namespace: once
// they have been listed, and then after each change. The oldest ConfigMap comes first. It returns when ctx ends.
//
// While the ConfigMaps cannot be listed or watched, it reports the last that it knew, and a document with the error.
func FollowConfigMaps(ctx context.Context, pool *cache.Pool, namespace, selector string, report func([]Document)) {
	informer, release := pool.Acquire(cache.Scope{Kind: ConfigMapKind, Labels: selector, Namespaces: []string{namespace}})
	defer release()
	changed := async.NewSignal()
	defer informer.Subscribe(&cache.Listener{StatusChanged: changed, OnEvent: func(cache.Event) { changed.Notify() }})()

	var known []Document
	for following := true; following; following = changed.Wait(ctx) {
		switch status := informer.Status(); {
		case status.Current():
			known = readConfigMaps(informer, known)
			report(known)
		case status.Failing():
			failure := specfile.File{Name: "configmaps:" + selector, Err: errors.New(status.Reason)}
			report(append(slices.Clip(known), Document{File: failure}))
		}
	}
}

func readConfigMaps(informer *cache.Informer, previous []Document) (documents []Document) {
	var entries []*store.Entry
	informer.Visit(func(entry *store.Entry) { entries = append(entries, entry) })
	slices.SortFunc(entries, func(a, b *store.Entry) int {
		return cmp.Or(cmp.Compare(a.Created(), b.Created()), cmp.Compare(a.Name(), b.Name()))
	})
	for _, entry := range entries {
		name := "configmap:" + entry.Name()
		files, err := specsIn(name, entry)
		if err != nil {
			// Like a directory that cannot be listed, the ConfigMap keeps the sources that it had.
			for _, d := range previous {
				if strings.HasPrefix(d.Name, name+"/") {
					files = append(files, specfile.File{Name: d.Name, Err: err})
				}
			}
			if len(files) == 0 {
				files = append(files, specfile.File{Name: name, Err: err})
			}
		}
		for _, file := range files {
			documents = append(documents, Document{File: file, ConfigMap: ConfigMapRef{Name: entry.Name(), UID: entry.UID()}})
		}
	}
	return documents
}

// specsIn returns the files that would count as specs if the ConfigMap were mounted as a directory.
func specsIn(name string, entry *store.Entry) (files []specfile.File, err error) {
	var configMap struct {
		Data map[string]string `json:"data"`
		// kubectl puts a file here if it is not UTF-8.
		BinaryData map[string][]byte `json:"binaryData"`
	}
	if err := entry.Decode(&configMap); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	contents := map[string][]byte{}
	maps.Copy(contents, configMap.BinaryData)
	for key, text := range configMap.Data {
		contents[key] = []byte(text)
	}
	for _, key := range slices.Sorted(maps.Keys(contents)) {
		if specfile.IsSpecName(key) {
			files = append(files, specfile.File{Name: name + "/" + key, Data: contents[key]})
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no key whose name ends in %s", name, specfile.Extensions)
	}
	return files, nil
}
