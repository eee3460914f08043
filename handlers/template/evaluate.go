package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/expression"
)

// Limits on the evaluation for one object.
const (
	maxForEach  = 1000
	maxChildren = 2000
	// maxChildBytes is the largest request that the API server takes.
	maxChildBytes   = 3 << 20
	maxOutputBytes  = 16 << 20
	maxInputObjects = 1000
	maxInputBytes   = 16 << 20
)

// source is what an evaluation knows of the cluster.
type source interface {
	describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error)
	// list yields the objects of one of an input's selections.
	list(ctx context.Context, in *input, s related.Selection, resource engine.Resource) iter.Seq2[json.RawMessage, error]
	// saw is told of each object that list has yielded, once it is decoded.
	saw(obj *unstructured.Unstructured)
	// upToDate reports whether an existing child needs no write.
	upToDate(ctx context.Context, c *desiredChild) (bool, error)
	// settled reports whether a child that the object does not have is not going to be created either.
	settled(c *desiredChild) bool
}

// result is what a template wants for one object.
type result struct {
	desired []*desiredChild
	// undecided names the template's children that cannot be worked out.
	undecided []string
	// excluded says that the template's own when is not true, and unknown that it has failed. Then nothing at all is done.
	excluded, unknown bool
	// patch is nil unless it would change something. status is the whole status, and nil if the template sets none.
	patch, status map[string]any
	// deleteAt is nil for never.
	deleteAt *time.Time
	// due says that deleteAt had passed when it was worked out.
	due   bool
	waits []wait
	// unhealthy has the desired children that keep the ready condition false.
	unhealthy []wait
}

// evaluation runs a program for one object. It writes nothing.
type evaluation struct {
	*program
	source source
	object *unstructured.Unstructured
	// existing are the object's children in the cluster.
	existing []*unstructured.Unstructured
	// lookAhead goes on past a child that is not ready, as if it were, to show all that would be made in the end.
	lookAhead bool
	// namesSuffice makes do with the metadata of a child whose other fields cannot be worked out.
	namesSuffice bool
	// standIns, if set, are the objects of files. They and existing need not belong to the object.
	standIns map[engine.Key]*unstructured.Unstructured
	// fixedTime, if set, stands for the clock.
	fixedTime time.Time

	result
	vars expression.Vars
	// values holds the maps behind the variables inputs, variables and children.
	values map[string]map[string]any
	// blocked holds the nodes that must be waited for. One may still have a value, which the status can use.
	blocked map[*node]*problem
	// assumed is a child that lookAhead took to be ready while the present node or effect was worked out.
	assumed *problem
	// byKey indexes existing, and names the child in the template that desires each key.
	byKey                                 map[engine.Key]*unstructured.Unstructured
	names                                 map[engine.Key]string
	outputBytes, inputBytes, inputObjects int
}

// run returns an error only if nothing may be written: a read has failed, or a limit was passed.
func (e *evaluation) run(ctx context.Context) (*result, error) {
	e.values = map[string]map[string]any{varInputs: {}, varVariables: {}, varChildren: {}}
	e.vars = expression.ShareLimits(expression.Vars{varObject: wellknown.WithoutInventory(e.object).Object})
	expression.Metered(ctx, e.vars)
	for section, values := range e.values {
		e.vars[section] = values
	}
	if e.blocked, e.names, e.byKey = map[*node]*problem{}, map[engine.Key]string{}, e.standIns; e.byKey == nil {
		e.byKey = indexByKey(e.existing)
	}
	if err := e.evaluateNodes(ctx, e.nodes[:e.guardNodes]); err != nil {
		return nil, err
	}
	if err := e.evaluateWhen(); err != nil || e.excluded {
		return &e.result, err
	}
	if err := e.evaluateNodes(ctx, e.nodes[e.guardNodes:]); err != nil {
		return nil, err
	}
	for _, effect := range []struct {
		setting  *value
		evaluate func() error
	}{{e.program.deleteAt, e.evaluateDeleteAt}, {e.program.patch, e.evaluatePatch}, {e.program.status, e.evaluateStatus}} {
		if e.assumed = nil; effect.setting != nil {
			if err := e.noteWait(effect.setting.at, effect.evaluate()); err != nil {
				return nil, err
			}
		}
	}
	return &e.result, nil
}

func (e *evaluation) now() time.Time { return cmp.Or(e.fixedTime, time.Now()) }

func (e *evaluation) evaluateNodes(ctx context.Context, nodes []*node) error {
	for _, n := range nodes {
		e.assumed = nil
		var err error
		switch {
		case n.input != nil:
			err = e.readInput(ctx, n)
		case n.child != nil:
			err = e.evaluateChild(ctx, n)
		default:
			err = e.evaluateVariable(n)
		}
		if p, isProblem := e.asProblem(err); isProblem {
			e.blocked[n] = p
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (e *evaluation) evaluateWhen() error {
	holds, err := e.test(e.when, e.vars)
	if e.excluded, e.unknown = !holds, err != nil; err == nil {
		return nil
	}
	// Most objects of a kind may lack the field that the rule reads. That is worth a warning only where it leaves children behind.
	if p, isProblem := e.asProblem(err); isProblem && p.severity == missing && (len(e.existing) == 0 || e.standIns != nil) {
		err = &problem{p.at, notReady, p.message}
	}
	return e.noteWait(e.when.at, err)
}

func indexByKey(objects []*unstructured.Unstructured) map[engine.Key]*unstructured.Unstructured {
	byKey := make(map[engine.Key]*unstructured.Unstructured, len(objects))
	for _, obj := range objects {
		byKey[keyOf(obj)] = obj
	}
	return byKey
}

func keyOf(obj *unstructured.Unstructured) engine.Key { return refOf(obj).Key() }

func refOf(obj *unstructured.Unstructured) engine.Ref {
	return engine.Ref{Kind: obj.GroupVersionKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// asProblem is false for nil, and for an error that ends the evaluation.
func (e *evaluation) asProblem(err error) (*problem, bool) {
	p, isProblem := errors.AsType[*problem](err)
	if isProblem && p.severity == missing && e.assumed != nil {
		return e.assumed, true // The child will probably have the field by the time that it is ready.
	}
	return p, isProblem
}

// noteWait records a problem, and returns any other error.
func (e *evaluation) noteWait(what place, err error) error {
	if p, isProblem := e.asProblem(err); isProblem {
		e.waits = append(e.waits, wait{what, p})
		return nil
	}
	return err
}

// blocker returns the worst problem among the nodes that the values refer to, or nil.
func (e *evaluation) blocker(values ...*value) (worst *problem) {
	if len(e.blocked) == 0 {
		return nil
	}
	for v := range expressions(values...) {
		for _, n := range v.needs {
			if p := e.blocked[n]; p != nil && (worst == nil || p.severity > worst.severity) {
				worst = p
			}
		}
	}
	return worst
}

// await returns the problem that keeps the values from being worked out, or nil.
func (e *evaluation) await(values ...*value) error {
	switch p := e.blocker(values...); {
	case p == nil:
	case p.severity == notReady && e.lookAhead:
		e.assumed = p
	default:
		return p
	}
	return nil
}

// evaluateVariable gives a variable its value even if it refers to something that is blocked. It is then blocked too.
func (e *evaluation) evaluateVariable(n *node) (err error) {
	var result any
	if v := n.variable; v.bare != nil {
		result, err = v.bare.Value(e.vars)
		err = classify(v.at, err)
	} else {
		result, _, err = e.build(v, e.vars, keepEmptied)
	}
	if err == nil {
		e.values[varVariables][n.name] = result
	}
	if p := e.blocker(n.variable); p != nil && !errors.As(err, &limitError{}) {
		return p
	}
	return err
}

// test evaluates a condition. One that is absent is true.
func (e *evaluation) test(v *value, vars expression.Vars) (bool, error) {
	if v == nil {
		return true, nil
	}
	if err := e.await(v); err != nil {
		return false, err
	}
	holds, err := v.bare.Bool(vars)
	return holds, classify(v.at, err)
}

func (e *evaluation) evaluateDeleteAt() error {
	v := e.program.deleteAt
	// This never looks ahead: a list of what would be deleted must not hold a guess.
	if p := e.blocker(v); p != nil {
		return p
	}
	out, err := v.bare.Eval(e.vars)
	switch out := out.(type) {
	case nil:
		return classify(v.at, err)
	case time.Time:
		e.result.deleteAt, e.due = &out, !e.now().Before(out)
		return nil
	}
	return problemf(v.at, failed, "the expression must yield a timestamp or null; timestamp() converts a string")
}
