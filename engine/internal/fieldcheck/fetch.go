package fieldcheck

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/crd"
)

// fetchTimeout bounds the wait for an aggregated API that hangs.
const fetchTimeout = 30 * time.Second

// schemas fetches the schemas of each group version once, and decodes only what a path's check takes.
type schemas struct {
	config    *rest.Config
	http      *http.Client
	documents map[schema.GroupVersion]document
	failures  []string
	// declared holds the spec's own kinds, which may differ from what the cluster has so far.
	declared map[schema.GroupVersionKind]*node
}

// document is the reply for one group version.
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

func newSchemas(config *rest.Config, crds []*crd.Definition) (*schemas, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building the HTTP client: %w", err)
	}
	return &schemas{config: config, http: httpClient, documents: map[schema.GroupVersion]document{}, declared: schemasOf(crds)}, nil
}

// of returns a schema that allows anything if the server publishes none for the kind, or it cannot be read.
func (s *schemas) of(ctx context.Context, kind schema.GroupVersionKind) kindSchema {
	if root := s.declared[kind]; root != nil || s.config == nil {
		return kindSchema{root: root}
	}
	d, fetched := s.documents[kind.GroupVersion()]
	if !fetched {
		var err error
		if d, err = s.fetch(ctx, kind.GroupVersion()); err != nil {
			d, s.failures = document{}, append(s.failures, fmt.Sprintf("the fields of %s were not checked: reading its schemas: %v", kind.GroupVersion(), err))
		}
		s.documents[kind.GroupVersion()] = d
	}
	for _, n := range d.Components.Schemas {
		if n != nil && slices.Contains(n.Kinds, metav1.GroupVersionKind(kind)) {
			return kindSchema{root: n, components: d.Components.Schemas}
		}
	}
	return kindSchema{}
}

func (s *schemas) fetch(ctx context.Context, gv schema.GroupVersion) (d document, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	url, _, err := rest.DefaultServerUrlFor(s.config)
	if err != nil {
		return d, err
	}
	prefix := "apis"
	if gv.Group == "" {
		prefix = "api"
	}
	url.Path = path.Join("/", url.Path, "openapi/v3", prefix, gv.String())
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url.String(), nil)
	if err != nil {
		return d, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := s.http.Do(req)
	if err != nil {
		return d, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&d)
	case http.StatusNotFound:
	default:
		err = fmt.Errorf("the server answered %s", resp.Status)
	}
	return d, err
}
