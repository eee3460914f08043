// Package settings fills in a command's flags from the environment and from a settings file.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/watchwright/watchwright/internal/suggest"
)

// FileFlag is the flag that names the settings file.
const FileFlag = "config"

// Apply sets each flag of cmd that was not given: from WATCHWRIGHT_<FLAG>, or else from the file.
// The file may hold the flags of any command, so that commands can share a file. Any other key is an error.
func Apply(cmd *cobra.Command) error {
	flags := cmd.Flags()
	file := cmp.Or(flags.Lookup(FileFlag).Value.String(), os.Getenv(variable(FileFlag)))
	v := viper.New()
	var errs []error
	if file != "" {
		v.SetConfigFile(file)
		v.SetConfigType("yaml")
		if err := v.ReadInConfig(); err != nil {
			return fmt.Errorf("settings file %s: %w", file, err)
		}
		if v.InConfig("watches") {
			return fmt.Errorf("%s is a watch spec, which goes to --spec; --%s takes a file of flags", file, FileFlag)
		}
		known := flagNames(cmd.Root())
		for _, key := range slices.Sorted(slices.Values(v.AllKeys())) {
			if !slices.Contains(known, key) {
				errs = append(errs, fmt.Errorf("%s: unknown key %q; %s", file, key, suggest.Hint(key, known)))
			}
		}
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed || !settable(f) {
			return
		}
		origin, value := file, v.Get(f.Name)
		if text := os.Getenv(variable(f.Name)); text != "" {
			origin, value = variable(f.Name), text
		}
		if value != nil {
			if err := set(flags, f, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", origin, err))
			}
		}
	})
	return errors.Join(errs...)
}

func variable(flag string) string {
	return "WATCHWRIGHT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func settable(f *pflag.Flag) bool {
	return f.Name != "help" && f.Name != "version" && f.Name != FileFlag
}

func flagNames(cmd *cobra.Command) (names []string) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if settable(f) {
			names = append(names, f.Name)
		}
	})
	for _, child := range cmd.Commands() {
		if child.Name() != "completion" { // Its flags are Cobra's.
			names = append(names, flagNames(child)...)
		}
	}
	return names
}

func set(flags *pflag.FlagSet, f *pflag.Flag, value any) error {
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	} else if _, takesList := f.Value.(pflag.SliceValue); !takesList {
		return fmt.Errorf("%s takes one value, not a list", f.Name)
	}
	for _, one := range values {
		// The YAML parser has already turned 010 into 8 and 1.10 into 1.1, so the original text is lost.
		if _, isText := one.(string); !isText && strings.HasPrefix(f.Value.Type(), "string") {
			return fmt.Errorf("%s must be a string; quote it", f.Name)
		}
		if err := flags.Set(f.Name, fmt.Sprint(one)); err != nil {
			return err
		}
	}
	return nil
}
