package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// apply returns the flags of a command after Apply, or its error.
func apply(t *testing.T, settings string, args ...string) string {
	file := filepath.Join(t.TempDir(), "settings")
	if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WATCHWRIGHT_CONFIG", file)
	root, cmd, other := &cobra.Command{}, &cobra.Command{Use: "one"}, &cobra.Command{Use: "other"}
	root.AddCommand(cmd, other)
	root.PersistentFlags().String(FileFlag, "", "")
	other.Flags().String("elsewhere", "", "")
	flags := cmd.Flags()
	a, b, c := flags.String("a", "default", ""), flags.String("b-b", "default", ""), flags.String("c", "default", "")
	on, hosts := flags.Bool("on", false, ""), flags.StringSlice("hosts", nil, "")
	if err := cmd.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	if err := Apply(cmd); err != nil {
		return strings.ReplaceAll(err.Error(), file, "FILE")
	}
	return fmt.Sprintln(*a, *b, *c, *on, *hosts)
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	t.Setenv("WATCHWRIGHT_A", "env")
	t.Setenv("WATCHWRIGHT_B_B", "env")
	got := apply(t, "{a: file, b-b: file, c: file, on: true, hosts: [x, y], elsewhere: z}", "--a=flag")
	if want := "flag env file true [x y]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMistakesNameTheirOrigin(t *testing.T) {
	for settings, want := range map[string]string{
		"host: x":     `FILE: unknown key "host"; did you mean "hosts"?`,
		"a: {b: c}":   `FILE: unknown key "a.b"`,
		"watches: []": "FILE is a watch spec",
		"a: 010":      "FILE: a must be a string; quote it",
		"a: [x, y]":   "FILE: a takes one value",
		"on: maybe":   `FILE: invalid argument "maybe"`,
		"a: x\na: y":  "settings file FILE",
	} {
		if got := apply(t, settings); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
	t.Setenv("WATCHWRIGHT_ON", "maybe")
	if got := apply(t, ""); !strings.HasPrefix(got, "WATCHWRIGHT_ON: ") {
		t.Errorf("got %q", got)
	}
}
