package watchconfig

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/yamltext"
)

const preserveUnknown = "x-kubernetes-preserve-unknown-fields"

// CRD returns the CustomResourceDefinition of WatchSpec, in YAML.
//
// The server checks only types, and drops nothing: a misspelt selector that it had pruned would select every object. The
// controller checks the rest, and reports it in the object's status.
func CRD() ([]byte, error) {
	root := structural(reflect.TypeFor[specFields]())
	properties := root["properties"].(keywords)
	properties["metadata"], properties["status"] = keywords{"type": "object"}, structural(reflect.TypeFor[Status]())
	// Until the controller has seen an object, kstatus must not take it for ready.
	properties["status"].(keywords)["default"] = keywords{"observedGeneration": -1}
	root["required"], root["description"] = []string{"serviceAccountName", "watches"}, "Watches and handlers that run as one service account."
	delete(root, "nullable")

	column := func(name, kind, path string, priority int) keywords {
		return keywords{"name": name, "type": kind, "jsonPath": path, "priority": priority}
	}
	const ready = `.status.conditions[?(@.type=="Ready")]`
	kind := schema.FromAPIVersionAndKind(APIVersion, Kind)
	return yamltext.Marshal(keywords{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": keywords{"name": "watchspecs." + kind.Group},
		"spec": keywords{
			"group": kind.Group, "scope": "Namespaced",
			"names": keywords{"kind": Kind, "listKind": Kind + "List", "plural": "watchspecs", "singular": "watchspec"},
			"versions": []keywords{{
				"name": kind.Version, "served": true, "storage": true,
				"subresources": keywords{"status": keywords{}}, "schema": keywords{"openAPIV3Schema": root},
				"additionalPrinterColumns": []keywords{
					column("Ready", "string", ready+".status", 0), column("Reason", "string", ready+".reason", 0),
					column("Objects", "integer", ".status.objects", 0), column("Bytes", "string", ".status.bytes", 0),
					column("Account", "string", ".serviceAccountName", 1), column("Message", "string", ready+".message", 1),
					column("Age", "date", ".metadata.creationTimestamp", 0),
				},
			}},
		},
	})
}

// structural returns a type's schema in the form that a CRD takes. It lets null through, which would be dropped otherwise.
func structural(t reflect.Type) keywords {
	s := keywords{"nullable": true}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return structural(t.Elem())
	case kind == reflect.Struct && (!decodesItself(t) || t.PkgPath() == reflect.TypeFor[Spec]().PkgPath()):
		properties := keywords{}
		for name, f := range jsonFields(t) {
			property := keywords{"nullable": true, preserveUnknown: true}
			if options := strings.Split(f.Tag.Get("spec"), ","); !slices.Contains(options, "selector") && !slices.Contains(options, "bytes") {
				property = structural(f.Type)
			}
			if properties[name] = property; f.Tag.Get("description") != "" {
				property["description"] = f.Tag.Get("description")
			}
		}
		s["type"], s["properties"], s[preserveUnknown] = "object", properties, true
	case decodesItself(t), kind == reflect.Map, kind == reflect.Interface:
		s[preserveUnknown] = true
	case kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		s["type"], s["items"] = "array", structural(t.Elem())
	case kind == reflect.Bool:
		s["type"] = "boolean"
	case reflect.Zero(t).CanInt() && t != reflect.TypeFor[time.Duration]():
		s["type"] = "integer"
	default:
		s["type"] = "string"
	}
	return s
}
