package engine

import (
	"context"
	"errors"

	"github.com/watchwright/watchwright/engine/internal/declared"
	"github.com/watchwright/watchwright/engine/internal/fieldcheck"
	"github.com/watchwright/watchwright/engine/internal/specs"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/watchconfig"
)

// specKinds are the kinds that one spec declares.
type specKinds struct {
	spec  *watchconfig.Spec
	kinds *declared.Kinds
}

// declareKinds returns what a spec's watches must wait for, or nil. Its CRDs are made through conn.
func (b *build) declareKinds(spec *watchconfig.Spec, conn *connection.Connection) *declared.Kinds {
	kinds := declared.New(conn, spec.CRDs())
	if kinds != nil {
		b.kinds = append(b.kinds, specKinds{spec, kinds})
	}
	return kinds
}

// checkDeclaredFields refuses each field that the spec names and a declared kind lacks.
func (b *build) checkDeclaredFields(spec *watchconfig.Spec) error {
	if len(b.kinds) == 0 {
		return nil
	}
	return errors.Join(b.fieldProblems(context.Background(), spec, fieldcheck.Offline(spec.CRDs()))...)
}

// checkKinds asks the cluster whether the CRDs may be written, so that an edit that they cannot follow is refused whole.
func (b *build) checkKinds(ctx context.Context) (errs []error) {
	for _, each := range b.kinds {
		each.kinds.Check(ctx, func(index int, err error) { errs = append(errs, each.spec.KindError(index, err)) })
	}
	return errs
}

// checkKindsNow is checkKinds for a load, which is tried again: a CRD can be handed over or changed with no edit of the spec.
func (b *build) checkKindsNow(ctx context.Context) error {
	if err := errors.Join(b.checkKinds(ctx)...); err != nil {
		return specs.Temporary{Err: err}
	}
	return nil
}

func kindPermissions(spec *watchconfig.Spec) (all []Permission) {
	for _, d := range spec.CRDs() {
		all = append(all,
			Permission{Kind: crd.Kind, Verbs: []string{"get"}, Names: []string{d.Name}, ClusterWide: true},
			Permission{Kind: crd.Kind, Verbs: []string{"create", "patch"}, Names: []string{d.Name}, ClusterWide: true, OptionalFor: "making and updating the spec's CRDs"})
	}
	return all
}

// ReportsReady is [watchconfig.Handler.ReportsReady] for the instance.
func (s Setup) ReportsReady() bool { return s.inputs.entry.ReportsReady() }
