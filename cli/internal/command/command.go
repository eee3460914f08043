// Package command holds the arguments and flags that several commands share.
package command

import (
	"errors"
	"fmt"
	"io"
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

// Complete offers these values for a flag in shell completion.
func Complete(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

// Output is the --output flag, which chooses between a table and JSON.
type Output string

// AddFlag adds --output to cmd.
func (o *Output) AddFlag(cmd *cobra.Command) {
	*o = "table"
	cmd.Flags().VarP(o, "output", "o", "table or json")
	Complete(cmd, "output", "table", "json")
}

// Type implements pflag.Value.
func (o *Output) Type() string   { return "format" }
func (o *Output) String() string { return string(*o) }

// Set implements pflag.Value.
func (o *Output) Set(value string) error {
	if value != "table" && value != "json" {
		return errors.New("must be table or json")
	}
	*o = Output(value)
	return nil
}

// Print writes value to standard output as JSON or, by calling table, as a table.
func Print[T any](cmd *cobra.Command, format Output, value T, table func(io.Writer, T) error) error {
	if format == "json" {
		return display.JSON(cmd.OutOrStdout(), value)
	}
	return table(cmd.OutOrStdout(), value)
}
