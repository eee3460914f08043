package main

import (
	"os"
	"strings"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	specHead = "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\n"

	oneThing   = "{apiVersion: children.test/v1, kind: Thing, metadata: {name: a}, spec: {k: $V}}"
	eachThing  = "{apiVersion: children.test/v1, kind: Thing, metadata: {name: a$I, labels: {app: a$I}}, spec: {k: $V}}"
	eachSource = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a$I, labels: {app: a$I}}, data: {k: $V}}"

	mirroredSource = `{apiVersion: v1, kind: ConfigMap, data: {k: v}, metadata: {name: a, annotations: {
  reflector.v1.k8s.emberstack.com/reflection-allowed: "true", reflector.v1.k8s.emberstack.com/reflection-auto-enabled: "true",
  reflector.v1.k8s.emberstack.com/reflection-auto-namespaces: "$NS-[0-9]+"}}}`

	eachPatternUser = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: a$I, annotations: {configmap.reloader.stakater.com/reload: "a$I(-.*)?"}},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}`
)

func templateOfThings(config string) string {
	return specHead + "watches: [{name: w, apiVersion: children.test/v1, kind: Thing, namespaces: [$NS], handlers: [h]}]\n" +
		"handlers: [{name: h, type: template, config: {" + config + "}}]"
}

func growthCases() ([]growthCase, error) {
	const configMap, withStatus = "apiVersion: v1, kind: ConfigMap", "apiVersion: children.test/v1, kind: Bare"
	rolling := func(name, kind, settings string) growthCase {
		return growthCase{name: name, size: 20, objects: []string{oneThing}, change: oneThing, spec: templateOfThings(
			`children: {c: {forEach: lists.range($N), ` + settings + `, object: {` + kind + `, metadata: {name: "c${item}"}, data: {k: "${object.spec.k}"}}}}`)}
	}
	copyOf := func(data string) string {
		return `children: {c: {object: {` + configMap + `, metadata: {name: "${object.metadata.name}-copy"}, data: "${` + data + `}"}}}`
	}
	mirror, err := os.ReadFile(cluster.Path("examples", "recipes", "mirror.yaml"))
	return []growthCase{
		rolling("`RollingInPlace` over %d ConfigMaps, with a `readyWhen`", configMap, `updateStrategy: RollingInPlace, readyWhen: "self.data.k != ''"`),
		rolling("The same over %d children whose status it waits for", withStatus, "updateStrategy: RollingInPlace, readyWhen: self.status.k == self.data.k"),
		rolling("`RollingRecreate` over %d ConfigMaps", configMap, "updateStrategy: RollingRecreate"),
		{
			name: "A change to the selector input of each of %d objects", size: 100, objects: []string{eachSource, eachThing}, change: eachSource,
			spec: templateOfThings(`inputs: {s: {` + configMap + `, labelSelector: {app: "${object.metadata.name}"}}}, ` + copyOf("inputs.s[0].data")),
		},
		{
			name: "Deleting a source that has %d mirrors", size: 100, spec: string(mirror), change: mirroredSource, deletes: true,
			objects: []string{mirroredSource, "{apiVersion: v1, kind: Namespace, metadata: {name: $NS-$I}}"},
		},
		{
			name: "Taking over %d Deployments that name their sources by a pattern", size: 100, objects: []string{eachSource, eachPatternUser},
			spec: specHead + "watches: [{name: w, apiVersion: apps/v1, kind: Deployment, namespaces: [$NS], handlers: [restart]}]",
		},
		{
			name: "Starting %d templates that each select one of as many objects", size: 20, objects: []string{eachThing},
			spec: strings.NewReplacer("name: w,", "name: w$I, labelSelector: app=a$I,", "[h]", "[h$I]", "name: h,", "name: h$I,").Replace(templateOfThings(copyOf("object.spec"))),
		},
	}, err
}
