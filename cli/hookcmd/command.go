// Package hookcmd holds the commands that belong to the hook handler.
package hookcmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/watchwright/watchwright/cli/internal/command"
	"github.com/watchwright/watchwright/cli/internal/display"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// Add is a cli.Option that adds the command convert. The registry must have the hook handler under the name "hook".
func Add(root *cobra.Command, registry *engine.Registry) {
	var cluster command.Cluster
	cmd := &cobra.Command{
		Use:   "convert [FILE...]",
		Short: "Print a spec that replaces Metacontroller's controllers",
		Long: `Print a spec that replaces Metacontroller's CompositeControllers and DecoratorControllers, and warn
of each setting that it cannot carry over.

With no FILE it reads the controllers in the cluster. With files it needs no cluster, if the files also
hold the CRDs that the controllers name. Otherwise give --kubeconfig or --context to look those up.`,
		Example: `  watchwright convert > spec.yaml
  watchwright convert controller.yaml crd.yaml > spec.yaml`,
		PreRunE: cluster.Check,
		RunE: func(cmd *cobra.Command, files []string) error {
			in, err := readInput(cmd, &cluster, files)
			if err != nil {
				return err
			}
			spec, warnings, err := convert(cmd.Context(), in)
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				cmd.PrintErrln("warning:", display.Plain(warning))
			}
			return printAndCheck(cmd.OutOrStdout(), spec, registry)
		},
	}
	cluster.AddFlags(cmd)
	root.AddCommand(cmd)
}

// printAndCheck prints the spec, and fails if validate would. It prints an invalid spec too, since the errors give its lines.
func printAndCheck(out io.Writer, s spec, registry *engine.Registry) error {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(io.MultiWriter(out, &text))
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(s), encoder.Close()); err != nil {
		return err
	}
	parsed, err := watchconfig.Parse(text.Bytes())
	if err == nil {
		err = registry.Check(parsed)
	}
	if err != nil {
		return fmt.Errorf("the printed spec needs correcting: %w", err)
	}
	return nil
}

// spec is the part of a watch spec that convert writes.
type spec struct {
	APIVersion string    `yaml:"apiVersion"`
	Kind       string    `yaml:"kind"`
	Watches    []watch   `yaml:"watches"`
	Handlers   []handler `yaml:"handlers"`
}

type watch struct {
	Name               string   `yaml:"name"`
	APIVersion         string   `yaml:"apiVersion"`
	Kind               string   `yaml:"kind"`
	LabelSelector      string   `yaml:"labelSelector,omitempty"`
	AnnotationSelector string   `yaml:"annotationSelector,omitempty"`
	Resync             string   `yaml:"resync,omitempty"`
	Handlers           []string `yaml:"handlers,flow"`
}

type handler struct {
	Name    string     `yaml:"name"`
	Type    string     `yaml:"type"`
	Timeout string     `yaml:"timeout,omitempty"`
	Config  hookConfig `yaml:"config"`
}

type hookConfig struct {
	TakeOver         string      `yaml:"takeOver"`
	Mode             string      `yaml:"mode,omitempty"`
	URL              string      `yaml:"url"`
	FinalizeURL      string      `yaml:"finalizeURL,omitempty"`
	CustomizeURL     string      `yaml:"customizeURL,omitempty"`
	Version          string      `yaml:"version,omitempty"`
	FinalizeVersion  string      `yaml:"finalizeVersion,omitempty"`
	CustomizeVersion string      `yaml:"customizeVersion,omitempty"`
	Timeout          string      `yaml:"timeout,omitempty"`
	AllowSecrets     bool        `yaml:"allowSecrets,omitempty"`
	GenerateSelector bool        `yaml:"generateSelector,omitempty"`
	Children         []childKind `yaml:"children,omitempty"`
}

type childKind struct {
	APIVersion     string       `yaml:"apiVersion"`
	Kind           string       `yaml:"kind"`
	UpdateStrategy string       `yaml:"updateStrategy,omitempty"`
	StatusChecks   statusChecks `yaml:"statusChecks,omitempty"`
	Prune          string       `yaml:"prune,omitempty"`
}
