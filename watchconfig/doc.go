// Package watchconfig parses and validates a watch spec, and reloads it when its file changes. It needs no cluster.
//
// [Load] and [Parse] read YAML or JSON strictly; [Follow] does so whenever a file changes. A [Spec] built
// in Go is checked by [Spec.Validate]. An error lists every problem found, one per line:
//
//	spec.yaml:7: watches[0].labelSelecter: unknown field; did you mean "labelSelector"?
//
// [Merge] joins several specs, whose errors then still name the right file.
//
// [Schema] describes the same format to editors. schema.json, beside this file, is its result for the built-in handlers.
package watchconfig
