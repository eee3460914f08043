package display

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/engine"
)

func TestStatusRemovesControlCharacters(t *testing.T) {
	var out strings.Builder
	err := Status(&out, engine.Status{
		Shard: "1/4", ReloadError: "spec.yaml:3: one\nspec.yaml:9: two",
		Watches: []engine.WatchStatus{{
			Name: "pods", Kind: "Pod", State: engine.Degraded, Objects: 7, Bytes: 1536, MaxBytes: 1 << 20, Reason: "a\tb\n\x1b[2J",
		}, {
			Name: "jobs", Kind: "Job", State: engine.Synced, Backfill: "Retrying", BackfillError: "cannot patch",
		}},
		Handlers: []engine.HandlerStatus{{Name: "h", Type: "hook", QueueDepth: 2, HeldBy: []string{"pods"}, Looping: []string{"Pod a/b"}}},
	})
	want := `Standby, shard 1/4

The spec is invalid, so the last valid one is still running:
spec.yaml:3: one
spec.yaml:9: two

WATCH   KIND   STATE      OBJECTS   BYTES                HANDLERS   BACKFILL   REASON
pods    Pod    Degraded   7         1.5 KiB of 1.0 MiB   -          -          a b ` + "\ufffd" + `[2J
jobs    Job    Synced     0         0 B                  -          Retrying   backfill: cannot patch

HANDLER   TYPE   QUEUED   RUNNING   HELD BY
h         hook   2        0         pods

Warning: Pod a/b keeps triggering itself in handler h.
`
	if diff := cmp.Diff(want, out.String()); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestStatusHasALineForEachSource(t *testing.T) {
	var out strings.Builder
	err := Status(&out, engine.Status{ReloadError: "joined", Sources: []engine.SourceStatus{
		{Name: "a.yaml", State: engine.SourceLoaded, Watches: []string{"pods", "jobs"}, Handlers: []string{"a"}},
		{Name: "b\n.yaml", State: engine.SourceOutdated, Watches: []string{"nodes"}, Error: "one\ntwo"},
		{Name: "c.yaml", State: engine.SourceRefused, Error: "three"},
	}})
	want := `Standby

SOURCE    STATE      WATCHES     HANDLERS
a.yaml    Loaded     pods,jobs   a
b .yaml   Outdated   nodes       -
c.yaml    Refused    -           -

b .yaml is refused, so its last good version is still running:
one
two

c.yaml is refused, and no version of it is running:
three
`
	if diff := cmp.Diff(want, out.String()); err != nil || diff != "" {
		t.Error(err, diff)
	}
}
