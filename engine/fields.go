package engine

import (
	"context"
	"log/slog"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine/internal/fieldcheck"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/watchconfig"
)

// FieldReader is a handler whose config names fields of objects, as expressions do. The plan command checks those
// fields against the cluster's schemas, and against what the handler's watches keep.
type FieldReader interface {
	FieldReads() []FieldRead
}

// FieldRead is one field that a handler's config names.
type FieldRead struct {
	// Setting is the place in the config, as [Setup.ConfigError] takes it.
	Setting []string
	// Kind is the object's. The zero value stands for the object that is being reconciled.
	Kind schema.GroupVersionKind
	// Path leads from the object to the field. The step "[*]" is any item of a list, or any key of a map.
	Path []string
}

// FieldReport is the result of [Registry.CheckFields].
type FieldReport struct {
	// Problems are the fields that can never have a value, each with its place in the spec.
	Problems []string `json:"problems,omitempty"`
	// Unchecked says which schemas could not be read.
	Unchecked []string `json:"unchecked,omitempty"`
}

// CheckFields finds the fields that a spec names and that its handlers would never see, because the cluster's OpenAPI
// schema has no such field, or because a watch leaves it out. It looks at each watch's when, fields and indexes, and at
// each [FieldReader]. A kind that the cluster does not serve may have any field. It also reports each change to a declared
// kind that would be refused.
func (r *Registry) CheckFields(ctx context.Context, config *rest.Config, spec *watchconfig.Spec) (FieldReport, error) {
	b, err := r.check(spec)
	if err != nil {
		return FieldReport{}, err
	}
	checker, err := fieldcheck.New(config, spec.CRDs())
	if err != nil {
		return FieldReport{}, err
	}
	var report FieldReport
	for _, problem := range b.fieldProblems(ctx, spec, checker) {
		report.Problems = append(report.Problems, problem.Error())
	}
	if len(spec.Kinds) > 0 {
		conn, err := connection.Connect(config, slog.Default(), nil)
		if err != nil {
			return FieldReport{}, err
		}
		var connected build
		for _, part := range spec.Parts() {
			connected.declareKinds(part, conn)
		}
		for _, problem := range connected.checkKinds(ctx) {
			report.Problems = append(report.Problems, problem.Error())
		}
	}
	report.Unchecked = checker.Unchecked()
	return report, ctx.Err()
}

func (b *build) fieldProblems(ctx context.Context, spec *watchconfig.Spec, checker *fieldcheck.Checker) (problems []error) {
	add := func(err error) {
		if err != nil && !slices.ContainsFunc(problems, func(other error) bool { return other.Error() == err.Error() }) {
			problems = append(problems, err)
		}
	}
	for i, w := range b.watches {
		for _, path := range w.RulePaths() {
			add(spec.WatchError(i, checker.Cached(ctx, w.Watch, path), "when"))
		}
		for j, field := range w.Fields {
			add(spec.WatchError(i, checker.Named(ctx, w.Watch, spec.Watches, field), "fields", strconv.Itoa(j)))
		}
		for j, field := range w.Indexes {
			add(spec.WatchError(i, checker.Named(ctx, w.Watch, nil, field), "indexes", strconv.Itoa(j)))
		}
	}
	for _, in := range b.instances {
		reader, ok := in.handler.(FieldReader)
		if !ok {
			continue
		}
		for _, read := range reader.FieldReads() {
			var err error
			if read.Kind.Empty() {
				err = checker.Reconciled(ctx, *in.inputs.watches.Load(), read.Path)
			} else {
				err = checker.Declared(ctx, read.Kind, read.Path)
			}
			add(in.inputs.entry.ConfigError(err, read.Setting...))
		}
	}
	return problems
}
