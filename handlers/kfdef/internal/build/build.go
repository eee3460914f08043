// Package build renders one application of a KfDef with kustomize's library, reading only from its repo.
package build

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	k8stypes "k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/watchwright/watchwright/handlers/kfdef/internal/repo"
)

// Application says what to build.
type Application struct {
	Name string
	// Path is a folder of the repo. It contains a kustomization, or base/ and overlays/.
	Path     string
	Overlays []string
	// Parameters replace the values of the same names in each params.env that the build reads.
	Parameters map[string]string
	KfDef      k8stypes.NamespacedName
	// Stack builds the folder as it is, as kfctl does for every application of a KfDef that has a stack. Otherwise the objects go to
	// the KfDef's namespace, or to the one that the parameters name.
	Stack bool
}

// Output is a built application.
type Output struct {
	// Objects are JSON.
	Objects [][]byte
	// Unused are the parameters that no params.env has.
	Unused []string
	// Stamps has the [repo.Repo.Stamp] of each file that was looked for.
	Stamps map[string]string
}

// buildLock lets one build run at a time, because kustomize keeps its OpenAPI schema in package variables.
var buildLock = make(chan struct{}, 1)

// Run builds app.
func Run(ctx context.Context, source repo.Repo, app Application) (*Output, error) {
	v := &view{
		FileSystem: filesys.MakeFsInMemory(), canceled: ctx.Err, source: source, app: app,
		unused: maps.Clone(app.Parameters), stamps: map[string]string{}, below: map[string]string{},
		usage: usage{inclusions: map[string]int{}},
	}
	select {
	case buildLock <- struct{}{}:
		defer func() { <-buildLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() {
		if v.ownSchema {
			openapi.ResetOpenAPI() // It would change how the next application's patches merge.
		}
	}()

	target, err := v.layOut()
	if err != nil {
		return nil, err
	}
	options := krusty.MakeDefaultOptions() // Plugins and Helm are off.
	// As in kfctl, a kustomization may name files outside its folder. The view keeps it inside the repo.
	options.LoadRestrictions = types.LoadRestrictionsNone
	options.Reorder = krusty.ReorderOptionUnspecified
	resources, err := krusty.MakeKustomizer(options).Run(v, target)
	if v.refusal != nil {
		return nil, v.refusal // Kustomize reports some refused reads as a missing file.
	}
	if err != nil {
		return nil, withoutContent(err)
	}
	out := &Output{Stamps: v.stamps, Unused: slices.Sorted(maps.Keys(v.unused))}
	for _, resource := range resources.Resources() {
		data, err := resource.MarshalJSON()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", resource.CurId(), withoutContent(err))
		}
		out.Objects = append(out.Objects, data)
	}
	return out, nil
}

var (
	// triedAsFile matches the library's report that a base is not a file, which precedes every error inside a base.
	triedAsFile  = regexp.MustCompile(`accumulating resources: accumulation err='accumulating resources from '[^']*': [^']* is a folder': `)
	quotedConfig = regexp.MustCompile("(?s)with config: `.*`")
	// quotesContent matches from where the library's messages start to quote a patch, a literal or a value.
	quotesContent = regexp.MustCompile("(?s)(\n|\\[patch:|literal source|line \\[|decoding |for patch |in object |map\\[|[`{]).*")
)

// withoutContent keeps the location and the cause of an error, and cuts it where it might quote a Secret.
func withoutContent(err error) error {
	message := quotedConfig.ReplaceAllString(triedAsFile.ReplaceAllString(err.Error(), ""), "")
	message = quotesContent.ReplaceAllString(strings.TrimSpace(message), "$1 (the rest is withheld; kustomize build shows it)")
	return errors.New(strings.NewReplacer(mount+"/", "", "\n", "").Replace(message))
}
