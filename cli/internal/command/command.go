// Package command holds the arguments and flags that several commands share.
package command

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/watchwright/watchwright/cli/internal/display"
)

// Args requires exactly the named arguments, and names them in its error.
func Args(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(names, " and "))
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// AddChoice adds a flag that takes one of a few values, in any case. The default is *value.
func AddChoice(cmd *cobra.Command, value *string, name, shorthand, usage string, choices ...string) {
	c := choice{value, choices}
	cmd.Flags().VarP(c, name, shorthand, usage+": "+c.list())
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

type choice struct {
	value   *string
	choices []string
}

func (c choice) Type() string   { return "string" }
func (c choice) String() string { return *c.value }

func (c choice) Set(value string) error {
	i := slices.IndexFunc(c.choices, func(choice string) bool { return strings.EqualFold(choice, value) })
	if i < 0 {
		return errors.New("must be " + c.list())
	}
	*c.value = c.choices[i]
	return nil
}

func (c choice) list() string {
	last := len(c.choices) - 1
	return strings.Join(c.choices[:last], ", ") + " or " + c.choices[last]
}

// Output is the value of --output.
type Output string

// AddFlag adds --output to cmd.
func (o *Output) AddFlag(cmd *cobra.Command) {
	*o = "table"
	AddChoice(cmd, (*string)(o), "output", "o", "output `format`", "table", "json")
}

// Print writes value to standard output as JSON or, by calling table, as a table.
func Print[T any](cmd *cobra.Command, format Output, value T, table func(io.Writer, T) error) error {
	if format == "json" {
		return display.JSON(cmd.OutOrStdout(), value)
	}
	return table(cmd.OutOrStdout(), value)
}
