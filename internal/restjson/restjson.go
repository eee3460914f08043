// Package restjson sends Go values to the API server as JSON.
//
// It stands in for client-go's typed clients and its discovery client. Importing any of those registers every version
// of every built-in kind at start-up, which makes the program half as large again.
package restjson

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// Client is safe for concurrent use. It has client-go's rate limit and retries, and returns its API errors.
type Client struct {
	rest *rest.RESTClient
}

// New returns a client. It sends no request.
func New(config *rest.Config) (*Client, error) {
	httpClient, err := rest.HTTPClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, err
	}
	return NewOver(config, httpClient)
}

// NewOver returns a client that shares httpClient's connections.
func NewOver(config *rest.Config, httpClient *http.Client) (*Client, error) {
	config = dynamic.ConfigFor(config) // Its serializer decodes the Status of a failed request.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.GroupVersion = nil
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &Client{client}, nil
}

// Get reads the object or list at a path, such as /apis/apps/v1.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return receive[T](ctx, c.rest.Get(), path)
}

// Create posts obj to the collection at a path, and returns the server's version of it.
func Create[T any](ctx context.Context, c *Client, path string, obj *T) (*T, error) {
	return send(ctx, c.rest.Post(), path, obj)
}

// Update replaces the object at a path, and returns the server's version of it.
func Update[T any](ctx context.Context, c *Client, path string, obj *T) (*T, error) {
	return send(ctx, c.rest.Put(), path, obj)
}

func send[T any](ctx context.Context, request *rest.Request, path string, obj *T) (*T, error) {
	body, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return receive[T](ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body), path)
}

func receive[T any](ctx context.Context, request *rest.Request, path string) (*T, error) {
	result := request.AbsPath(path).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw() // Its error is the one above.
	reply := new(T)
	if err := json.Unmarshal(body, reply); err != nil {
		return nil, fmt.Errorf("decoding the reply from %s: %w", path, err)
	}
	return reply, nil
}

// PatchOp is one step of a JSON patch.
type PatchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}
