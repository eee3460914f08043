package fieldcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/crd"
	"github.com/watchwright/watchwright/internal/restjson"
)

// fetchTimeout bounds the wait for an aggregated API that hangs.
const fetchTimeout = 30 * time.Second

// document is the reply for one group version. It decodes only what a path's check takes.
type document struct {
	Components struct {
		Schemas map[string]*node `json:"schemas"`
	} `json:"components"`
}

func schemasOf(crds []*crd.Definition) map[schema.GroupVersionKind]*node {
	declared := map[schema.GroupVersionKind]*node{}
	for _, d := range crds {
		root := &node{}
		data, _ := json.Marshal(d.Schema()) // Both types stand for the same JSON.
		_ = json.Unmarshal(data, root)
		declared[d.Defines()] = root
	}
	return declared
}

// schemaOf returns a schema that allows anything if the server publishes none for the kind, or it cannot be read.
func (c *Checker) schemaOf(ctx context.Context, kind schema.GroupVersionKind) kindSchema {
	if root := c.declared[kind]; root != nil || c.client == nil {
		return kindSchema{root: root}
	}
	d, fetched := c.documents[kind.GroupVersion()]
	if !fetched {
		var err error
		if d, err = c.fetch(ctx, kind.GroupVersion()); err != nil {
			c.failures = append(c.failures, fmt.Sprintf("the fields of %s were not checked: reading its schemas: %v", kind.GroupVersion(), err))
		}
		c.documents[kind.GroupVersion()] = d
	}
	for _, n := range d.Components.Schemas {
		if n != nil && slices.Contains(n.Kinds, metav1.GroupVersionKind(kind)) {
			return kindSchema{root: n, components: d.Components.Schemas}
		}
	}
	return kindSchema{}
}

func (c *Checker) fetch(ctx context.Context, gv schema.GroupVersion) (document, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	prefix := "/openapi/v3/apis/"
	if gv.Group == "" {
		prefix = "/openapi/v3/api/"
	}
	d, err := restjson.Get[document](ctx, c.client, prefix+gv.String())
	if apierrors.IsNotFound(err) {
		err = nil
	} else if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		err = fmt.Errorf("the server answered %d: %w", refusal.ErrStatus.Code, err)
	}
	return ptr.Deref(d, document{}), err
}
