// Package log is the handler that writes one line of JSON to standard output for each key:
//
//	{"apiVersion":"v1","kind":"ConfigMap","namespace":"default","name":"settings","exists":true}
//
// It takes no config.
package log

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchwright/watchwright/engine"
)

// New builds the handler.
func New(setup engine.Setup) (engine.Handler, error) {
	return handler{setup: setup, out: os.Stdout}, nil
}

type handler struct {
	setup engine.Setup
	// out gets each line in one write, which an os.File never mixes with another.
	out io.Writer
}

type line struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	Exists     bool   `json:"exists"`
}

func (h handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	ref := h.setup.Ref(key)
	_, err := h.setup.Client.GetMetadata(ctx, ref)
	// The last objects of a deleted CRD are often looked up after the kind has gone.
	if err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, engine.ErrKindNotServed) {
		return engine.Result{}, err
	}
	return engine.Result{}, json.NewEncoder(h.out).Encode(line{
		APIVersion: ref.Kind.GroupVersion().String(), Kind: key.Kind, Namespace: key.Namespace, Name: key.Name, Exists: err == nil,
	})
}
