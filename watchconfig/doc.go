// Package watchconfig reads, checks and follows a watch spec. It talks to no cluster.
//
// [Load] and [Parse] read YAML or JSON strictly; [Follow] does so whenever a file changes. A [Spec] built
// in Go is checked by [Spec.Validate]. An error lists every problem found, one to a line:
//
//	spec.yaml:7: watches[0].labelSelecter: unknown field; did you mean "labelSelector"?
//
// schema.json, beside this file, describes the same format to editors.
package watchconfig
