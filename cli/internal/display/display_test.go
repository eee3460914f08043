package display

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/report"
)

func wantStatus(t *testing.T, status engine.Status, want string) {
	t.Helper()
	var out strings.Builder
	err := Status(&out, status)
	if diff := cmp.Diff(want, out.String()); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestStatusPutsProblemsFirstAndRemovesControlCharacters(t *testing.T) {
	wantStatus(t, engine.Status{
		Shard: "1/4",
		Watches: []engine.WatchStatus{
			{Name: "pods", Kind: "Pod", State: engine.Degraded, Objects: 7, Bytes: 1536, MaxBytes: 1 << 20, Reason: "a\tb\n\x1b[2J"},
			{Name: "jobs", Kind: "Job", State: engine.Synced, Backfill: "Retrying", BackfillError: "cannot patch"},
		},
		Handlers: []engine.HandlerStatus{{Name: "h", Type: "hook", QueueDepth: 2, HeldBy: []string{"pods"}, Looping: []string{"Pod a/b"}}},
	}, `Standby, shard 1/4

Watch pods is Degraded:
  a b
  `+"\ufffd"+`[2J
The backfill of watch jobs is retrying:
  cannot patch
Handler h is held by pods.
Handler h keeps triggering itself for 1 key:
  Pod a/b

WATCH   KIND   STATE      OBJECTS   BYTES                HANDLERS   BACKFILL
pods    Pod    Degraded   7         1.5 KiB of 1.0 MiB   -          -
jobs    Job    Synced     0         0 B                  -          Retrying

HANDLER   TYPE   QUEUED   RUNNING   HELD BY
h         hook   2        0         pods
`)
}

func TestStatusHasALineForEachSource(t *testing.T) {
	wantStatus(t, engine.Status{ReloadError: "joined", Sources: []engine.SourceStatus{
		{Name: "a.yaml", State: engine.SourceLoaded, Watches: []string{"pods", "jobs"}, Handlers: []string{"a"}},
		{Name: "b\n.yaml", State: engine.SourceOutdated, Watches: []string{"nodes"}, Error: "one\ntwo"},
		{Name: "c.yaml", State: engine.SourceRefused, Error: "three"},
	}}, `Standby

b .yaml is refused, so its last good version is still running:
  one
  two
c.yaml is refused, and no version of it is running:
  three

SOURCE    STATE      WATCHES     HANDLERS
a.yaml    Loaded     pods,jobs   a
b .yaml   Outdated   nodes       -
c.yaml    Refused    -           -
`)
}

func TestAHandlersOwnWatchesOfAKindAreOneRow(t *testing.T) {
	own := func(name, kind string, state engine.WatchState, reason string) engine.WatchStatus {
		return engine.WatchStatus{Name: name, APIVersion: "v1", Kind: kind, State: state, Reason: reason, Objects: 1, Bytes: 100, Handlers: []string{name[:1]}}
	}
	wantStatus(t, engine.Status{Leading: true, Watches: []engine.WatchStatus{
		own("a/1", "Secret", engine.Synced, ""), own("a/2", "Pod", engine.Synced, ""), own("a/3", "Secret", engine.Syncing, ""),
		own("a/4", "Secret", engine.Forbidden, "not in shop"), own("a/5", "Secret", engine.Forbidden, "not in lab"), own("a/6", "Secret", engine.Synced, ""),
		own("b/1", "Secret", engine.Synced, ""),
	}}, `Leading

2 of handler a's 5 watches of Secret are Forbidden:
  not in shop

WATCH     KIND     STATE       OBJECTS   BYTES   HANDLERS   BACKFILL
a/* (5)   Secret   Forbidden   5         500 B   a          -
a/*       Pod      Synced      1         100 B   a          -
b/*       Secret   Synced      1         100 B   b          -
`)

	got := sightings([]report.Sighting{
		{Watch: "a", Note: "why"}, {Watch: "a/1"}, {Watch: "a/2", Cached: true}, {Watch: "b/1"}, {Watch: "b/2"}, {Watch: "b/3"}, {Watch: "c/1", Note: "why"},
	})
	want := [][]string{{"a", "no", "why"}, {"a/2", "yes", ""}, {"b/* (3)", "no", "-o json has the reason for each"}, {"c/1", "no", "why"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error("explain:", diff)
	}
}

func TestAFirstListAndAnAbsentOptionalKindAreNoProblems(t *testing.T) {
	wantStatus(t, engine.Status{Leading: true, Watches: []engine.WatchStatus{
		{Name: "gangs", Kind: "PodGroup", State: engine.WaitingForKind, Reason: "not served", Optional: true},
		{Name: "pods", Kind: "Pod", State: engine.Syncing},
	}}, `Leading. No problems.

WATCH   KIND       STATE            OBJECTS   BYTES   HANDLERS   BACKFILL
gangs   PodGroup   WaitingForKind   0         0 B     -          -
pods    Pod        Syncing          0         0 B     -          -
`)
}
