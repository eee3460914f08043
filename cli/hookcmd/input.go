package hookcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/cli/internal/builtin"
	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/manifest"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/restjson"
)

// object is any manifest, or a list of them.
type object struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec  json.RawMessage `json:"spec"`
	Items []object        `json:"items"`
}

// input holds the controllers to convert, and the means to find the kind of each resource that they name.
type input struct {
	controllers []object
	// defined holds the kinds of the CRDs in the files.
	defined map[schema.GroupResource]string
	// resolver is nil without a cluster.
	resolver *kinds.Resolver
}

func readInput(cmd *cobra.Command, cluster *command.Cluster, files []string) (*input, error) {
	in := &input{defined: map[schema.GroupResource]string{}}
	for _, file := range files {
		if err := manifest.ReadFile(file, in.addDocument); err != nil {
			return nil, err
		}
	}
	if len(files) > 0 && !cluster.Given() {
		return in, nil
	}
	config, _, err := cluster.Connect(cmd)
	if err != nil {
		return nil, err
	}
	if in.resolver, err = kinds.Connect(config); err != nil || len(files) > 0 {
		return in, err
	}
	client, err := restjson.New(config)
	if err != nil {
		return nil, err
	}
	for _, resource := range []string{"compositecontrollers", "decoratorcontrollers"} {
		list, err := restjson.Get[object](cmd.Context(), client, "/apis/"+metacontrollerAPI.String()+"/"+resource)
		if err != nil {
			return nil, fmt.Errorf("listing %s.%s: %w", resource, metacontrollerAPI.Group, err)
		}
		in.controllers = append(in.controllers, list.Items...)
	}
	return in, nil
}

func (in *input) addDocument(data []byte) error {
	var obj object
	if err := kjson.Unmarshal(data, &obj); err != nil {
		return err
	}
	return in.add(obj)
}

// add keeps the controllers and the CRDs, and ignores the other manifests that usually come with them.
func (in *input) add(obj object) error {
	switch {
	case obj.APIVersion == "" || obj.Kind == "":
		return errors.New("it needs an apiVersion and a kind")
	case obj.Kind == compositeKind || obj.Kind == decoratorKind:
		if obj.APIVersion != metacontrollerAPI.String() {
			return fmt.Errorf("the apiVersion of a %s must be %s", obj.Kind, metacontrollerAPI)
		}
		if len(validation.IsDNS1123Subdomain(obj.Metadata.Name)) > 0 {
			return fmt.Errorf("metadata.name %q is not a valid name for a %s", obj.Metadata.Name, obj.Kind)
		}
		in.controllers = append(in.controllers, obj)
	case obj.GroupVersionKind().Group == metacontrollerAPI.Group && obj.Items == nil && obj.Kind != "ControllerRevision":
		return fmt.Errorf("the kind %q is neither %s nor %s", obj.Kind, compositeKind, decoratorKind)
	case obj.Kind == "CustomResourceDefinition":
		var defines struct {
			Group string    `json:"group"`
			Names crd.Names `json:"names"`
		}
		if err := kjson.Unmarshal(obj.Spec, &defines); err != nil {
			return fmt.Errorf("the CRD's spec: %w", err)
		}
		in.defined[schema.GroupResource{Group: defines.Group, Resource: defines.Names.Plural}] = defines.Names.Kind
	}
	for i, item := range obj.Items {
		if err := in.add(item); err != nil {
			return fmt.Errorf("items[%d]: %w", i, err)
		}
	}
	return nil
}

// kindOf finds the kind that a rule names by its plural.
func (in *input) kindOf(ctx context.Context, rule resourceRule) (schema.GroupVersionKind, error) {
	version, err := schema.ParseGroupVersion(rule.APIVersion)
	if err != nil || version.Version == "" || rule.Resource == "" {
		return schema.GroupVersionKind{}, errors.New("needs an apiVersion and a resource")
	}
	if kind := in.defined[version.WithResource(rule.Resource).GroupResource()]; kind != "" {
		return version.WithKind(kind), nil
	}
	if in.resolver != nil {
		resource, err := in.resolver.Resolve(ctx, version.WithKind(rule.Resource))
		return resource.Kind, err
	}
	for _, kind := range kinds.BuiltIn(version) {
		if resource, _ := builtin.Guess(version.WithKind(kind)); resource.Plural == rule.Resource {
			return resource.Kind, nil
		}
	}
	return schema.GroupVersionKind{}, fmt.Errorf("the kind of %q in %s is unknown; add its CRD's file, or give --kubeconfig", rule.Resource, version)
}
