//go:build interop

package observe_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/engine/internal/observe"
)

// render returns the document that Chromium has after several refreshes. They get the replies in turn, and
// then the last one again; nil is an outage. The page is under a prefix, as behind kubectl proxy.
func render(t *testing.T, replies ...*engine.Status) string {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v: install Chromium, on Debian with \"apt-get install chromium\"", err)
	}
	var polls atomic.Int64
	mux := http.NewServeMux()
	mux.Handle("/proxy/", http.StripPrefix("/proxy", observe.PageHandler()))
	mux.HandleFunc("/proxy/summary", func(w http.ResponseWriter, _ *http.Request) {
		if reply := replies[min(int(polls.Add(1)), len(replies))-1]; reply == nil {
			w.WriteHeader(http.StatusBadGateway)
		} else if err := json.NewEncoder(w).Encode(reply.Summary()); err != nil {
			t.Error(err)
		}
	})
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the page asked for %s", r.URL) })
	server := httptest.NewServer(mux)
	defer server.Close()

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(),
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--window-size=1200,800", "--virtual-time-budget=7000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	cmd := exec.CommandContext(t.Context(), chromium, append(args, server.URL+"/proxy/")...)
	var log strings.Builder
	cmd.Stderr = &log
	document, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	// A script's errors and the policy's refusals both go to the console.
	for _, line := range regexp.MustCompile(`.*:CONSOLE.*`).FindAllString(log.String(), -1) {
		t.Errorf("console: %s", line)
	}
	return string(document)
}

var tag = regexp.MustCompile(`(\s*<[^>]*>\s*)+`)

// wantText looks in the document's text, in which "|" stands between elements.
func wantText(t *testing.T, document string, wants ...string) {
	t.Helper()
	text := html.UnescapeString(tag.ReplaceAllString(document, "|"))
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestWithChromiumDrawsTheLatestStatus(t *testing.T) {
	document := render(t, &engine.Status{}, nil, &engine.Status{
		Leading: true, Shard: "1/4",
		Sources: []engine.SourceStatus{{Name: "spec.yaml", State: engine.SourceOutdated, Error: "line 7: unknown field"}},
		Watches: []engine.WatchStatus{
			{Name: "nodes", APIVersion: "v1", Kind: "Node", State: engine.Synced, Objects: 1, Bytes: 900},
			{Name: "pods", APIVersion: "v1", Kind: "Pod", State: engine.Forbidden, Reason: "cannot list", Owner: "Job.batch", Handlers: []string{"a"}},
			{
				Name: "jobs", APIVersion: "batch/v1", Kind: "Job", State: engine.Synced, Objects: 1200, Bytes: 1536 << 10, MaxBytes: 2 << 20,
				Handlers: []string{"a", "b"}, Backfill: "Running",
			},
		},
		Handlers: []engine.HandlerStatus{
			{Name: "a", Type: "a", QueueDepth: 12, HeldBy: []string{"pods"}},
			{Name: "b", Type: "hook", Running: 2, Looping: strings.Fields("k1 k2 k3 k4 k5 k6 k7")},
			{Name: "c", Type: "c", Running: 1, Stalled: 1},
		},
	})
	wantText(t, document,
		"|Leading|Shard 1/4|5 problems|2 of 3 watches synced|",
		"|spec.yaml is refused, so its last good version is still running:|line 7: unknown field|Watch pods is Forbidden:|cannot list|"+
			"Handler a is held by pods|Handler b keeps triggering itself for 7 keys:|k1, k2, k3, k4, k5, and 2 more|"+
			"Handler c has 1 reconcile past the timeout:|The log has their keys and stacks.|Sources|",
		"|nodes|Synced|Node|1 object · 900 B|Only fills a cache|",
		"|pods|Forbidden|Pod|0 objects · 0 B|",
		"|1,200 objects · 1.5 MiB of 2 MiB|Backfill: Running|",
		"|Owners|Job|batch|Handlers|",
		"|a|12 queued · 0 running|Held|",
		"|b|hook|0 queued · 2 running|Looping|",
		"|c|0 queued · 1 running|Stalled|")
	for markup, want := range map[string]int{
		"<path ": 4, `class="broken"`: 1, `value="1572864"`: 1, "does not answer": 0, "NaN": 0,
	} {
		if got := strings.Count(document, markup); got != want {
			t.Errorf("%s occurs %d times, want %d", markup, got, want)
		}
	}
}

func TestWithChromiumShowsFailingKeysAndHeldNamespaces(t *testing.T) {
	document := render(t, &engine.Status{ShardConflict: "ww-0-of-2", Handlers: []engine.HandlerStatus{
		{Name: "a", Failing: 3, LatestFailure: &engine.Failure{Key: "Site shop/web", Error: "503", NextRetry: time.Now()}},
		{Name: "b", HeldNamespaces: []string{"team-a"}},
	}})
	wantText(t, document, "|Failing|", "3 failing keys:|The latest is Site shop/web (next retry at ", " UTC): 503", "held in 1 namespace:|team-a", "Lease ww-0-of-2")
}

func TestWithChromiumShowsEachSource(t *testing.T) {
	document := render(t, &engine.Status{ReloadError: "joined", Sources: []engine.SourceStatus{
		{Name: "a.yaml", State: engine.SourceLoaded, Watches: []string{"pods", "jobs"}, Handlers: []string{"a"}},
		{Name: "<b>.yaml", State: engine.SourceOutdated, Watches: []string{"nodes"}, Error: "line 7: <i>"},
		{Name: "configmap:c/spec.yaml", State: engine.SourceRefused, Error: "line 1"},
	}})
	wantText(t, document, "|Sources|a.yaml|Loaded|<b>.yaml|Outdated|configmap:c/spec.yaml|Refused|",
		"|<b>.yaml is refused, so its last good version is still running:|line 7: <i>|",
		"|configmap:c/spec.yaml is refused, and no version of it is running:|line 1|")
	if strings.Contains(document, "joined") || strings.Contains(document, `id="specs" hidden`) {
		t.Errorf("the joined error is shown, or the sources are not:\n%s", document)
	}
}

func TestWithChromiumSaysWhyABackfillRetries(t *testing.T) {
	document := render(t, &engine.Status{Watches: []engine.WatchStatus{
		{Name: "jobs", APIVersion: "batch/v1", Kind: "Job", State: engine.Synced, Backfill: "Retrying", BackfillError: "cannot patch"},
	}})
	wantText(t, document, "|Backfill: Retrying|", "|The backfill of watch jobs is retrying:|cannot patch|")
}

func TestWithChromiumAHandlersOwnWatchesOfAKindAreOneRow(t *testing.T) {
	status := &engine.Status{Leading: true, Handlers: []engine.HandlerStatus{{Name: "restart", Type: "template"}}, Watches: []engine.WatchStatus{
		{Name: "deployments", APIVersion: "apps/v1", Kind: "Deployment", State: engine.Synced, Handlers: []string{"restart"}},
	}}
	for i := range 60 {
		status.Watches = append(status.Watches, engine.WatchStatus{
			Name: fmt.Sprint("restart/input-", i), APIVersion: "v1", Kind: []string{"ConfigMap", "Secret"}[i%2], State: engine.Synced,
			Objects: 1, Bytes: 10, Handlers: []string{"restart"},
		})
	}
	document := render(t, status)
	wantText(t, document, "|No problems|61 of 61 watches synced|", "|Idle|ConfigMap · 30 watches|30 objects · 300 B|Secret · 30 watches|30 objects · 300 B|")
	if cards := strings.Count(document, `class="card `); cards != 3 || strings.Contains(document, "input-") {
		t.Errorf("got %d cards, want one each for the watch, its kind and the handler:\n%s", cards, document)
	}
}

func TestWithChromiumShowsProgress(t *testing.T) {
	document := render(t, &engine.Status{Handlers: []engine.HandlerStatus{{Name: "a", Type: "a", Progress: []engine.Progress{
		{Object: "ml/<b>", Percent: new(int32(40)), RemainingSeconds: new(int32(3700))}, {Object: "ml/new", Percent: new(int32(0))},
	}}}})
	wantText(t, document, "|ml/<b>|40% · 1 h 2 min left|", "|ml/new|0%|")
}

func TestWithChromiumHostileNamesStayTextThroughAnOutage(t *testing.T) {
	const markup = `"'></li><img src=/stolen onerror=alert(1)><script>alert(1)</script>`
	document := render(t, &engine.Status{
		Shard: markup, Sources: []engine.SourceStatus{{Name: markup, State: markup, Error: markup}},
		Watches: []engine.WatchStatus{
			{
				Name: strings.ReplaceAll(markup, "/", ""), APIVersion: "v1", Kind: markup, State: markup, Reason: markup, Owner: markup,
				Backfill: markup, BackfillError: markup, Handlers: []string{markup},
			},
			{Name: "__proto__/a", APIVersion: "v1", Kind: markup, State: markup},
			{Name: "__proto__", APIVersion: "v1", Kind: "__proto__", State: "constructor", Handlers: []string{"__proto__", "missing"}},
		},
		Handlers: []engine.HandlerStatus{
			{Name: markup, Type: "x" + markup, HeldBy: []string{markup}, Looping: []string{markup}},
			{Name: "__proto__", Type: "log"},
		},
	}, nil)
	wantText(t, document, "|__proto__|constructor|", "|__proto__|log|0 queued · 0 running|Standby|", "does not answer (HTTP 502)")
	if got := strings.Count(document, "stolen onerror=alert(1)&gt;"); got != 25 {
		t.Errorf("the markup is shown as text %d times, want 25: once for each place that shows a field", got)
	}
	if strings.Contains(document, "<img") || strings.Count(document, "<script") != 1 {
		t.Errorf("a name became an element:\n%s", document)
	}
}
