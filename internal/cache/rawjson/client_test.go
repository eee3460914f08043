package rawjson

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
)

const (
	sent = `{"kind":"Secret","apiVersion":"v1","metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"7",` +
		`"annotations":{"` + lastApplied + `":"hunter2"},"managedFields":[{"manager":"m"}]},"n":9007199254740993}`
	kept = `{"kind":"Secret","apiVersion":"v1","metadata":{"name":"a","namespace":"n","uid":"u","resourceVersion":"7"},"n":9007199254740993}`
	gone = `{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","reason":"Expired","message":"too old","code":410}`
)

func serve(t *testing.T, handler http.HandlerFunc) dynamic.ResourceInterface {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	client, err := NewDynamic(&rest.Config{Host: server.URL, QPS: -1}, server.Client())
	if err != nil {
		t.Fatal(err)
	}
	return client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace("n")
}

func reply(t *testing.T, code int, body string) dynamic.ResourceInterface {
	t.Helper()
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	})
}

func wantJSON(t *testing.T, obj runtime.Object, want string) {
	t.Helper()
	if got, err := JSON(obj); err != nil || string(got) != want {
		t.Errorf("JSON = %.300s, %v\nwant   %.300s", got, err, want)
	}
}

func TestGet(t *testing.T) {
	obj, err := reply(t, 200, sent).Get(t.Context(), "a", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, obj, kept)
	wantJSON(t, obj.DeepCopy(), kept)
	if namespace, name, uid, version := Identity(obj); namespace != "n" || name != "a" || uid != "u" || version != "7" {
		t.Errorf("Identity = %s, %s, %s, %s", namespace, name, uid, version)
	}
	if m, err := Meta(obj); err != nil || m.Name != "a" || m.Annotations != nil || m.ManagedFields != nil {
		t.Errorf("Meta = %+v, %v", m, err)
	}
}

func TestListGivesItemsTheirKind(t *testing.T) {
	bare := strings.Replace(sent, `"kind":"Secret","apiVersion":"v1",`, "", 1)
	body := `{"apiVersion":"v1","items":[` + bare + `, ` + sent + `],"kind":"SecretList",` +
		`"metadata":{"resourceVersion":"9","continue":"next","remainingItemCount":3}}`
	list, err := reply(t, 200, body).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if list.GetResourceVersion() != "9" || list.GetContinue() != "next" || *list.GetRemainingItemCount() != 3 || len(list.Items) != 2 {
		t.Fatalf("list = %v with %d items", list.Object, len(list.Items))
	}
	for i := range list.Items {
		wantJSON(t, &list.Items[i], kept)
	}
}

func TestEmptyLists(t *testing.T) {
	for _, items := range []string{``, `,"items":null`, `,"items":[]`} {
		list, err := reply(t, 200, `{"kind":"SecretList","apiVersion":"v1"`+items+`}`).List(t.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 0 {
			t.Errorf("%q: %v, %v", items, list, err)
		}
	}
}

func TestRequestBodies(t *testing.T) {
	bodies := make(chan string, 1)
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- strings.TrimSpace(string(body))
		_, _ = io.WriteString(w, sent)
	})
	rawObject, err := Object([]byte(kept))
	if err != nil {
		t.Fatal(err)
	}
	plain := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	for want, obj := range map[string]*unstructured.Unstructured{kept: rawObject, `{"apiVersion":"v1","kind":"Secret"}`: plain} {
		if _, err := client.Create(t.Context(), obj, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
		if got := <-bodies; got != want {
			t.Errorf("Create sent %s, want %s", got, want)
		}
	}
	if err := client.Delete(t.Context(), "a", *metav1.NewPreconditionDeleteOptions("u")); err != nil {
		t.Fatal(err)
	}
	if got, want := <-bodies, `{"kind":"DeleteOptions","apiVersion":"v1","preconditions":{"uid":"u"}}`; got != want {
		t.Errorf("Delete sent %s, want %s", got, want)
	}
}

func TestErrorReplies(t *testing.T) {
	for _, code := range []int{200, 410} {
		if _, err := reply(t, code, gone).List(t.Context(), metav1.ListOptions{}); !apierrors.IsResourceExpired(err) {
			t.Errorf("a Status with code %d: %v", code, err)
		}
	}
	if _, err := reply(t, 404, "404 page not found").Get(t.Context(), "a", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("a plain 404: %v", err)
	}
	for _, body := range []string{`{"kind":"SecretList","hunter2":hunter2}`, `{"hunter2":1}`, `"hunter2"`, sent + sent,
		`{"kind":"SecretList","items":["hunter2"]}`, `{"kind":"SecretList","items":"hunter2"}`} {
		if _, err := reply(t, 200, body).List(t.Context(), metav1.ListOptions{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: error %v", body, err)
		}
	}
}

func watchAll(t *testing.T, client dynamic.ResourceInterface) (events []watch.Event) {
	t.Helper()
	w, err := client.Watch(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		events = append(events, event)
	}
	return events
}

func TestWatch(t *testing.T) {
	large := fmt.Sprintf(`{"kind":"Secret","apiVersion":"v1","metadata":{"name":"b"},"data":%q}`, strings.Repeat("x", 300_000))
	stream := `{"type":"ADDED","object":` + sent + "}\n" +
		`{ "object": ` + large + `, "extra": [], "type": "MODIFIED" }` +
		`{"type":"DELETED","object":` + sent + "}\n" +
		`{"type":"BOOKMARK","object":{"kind":"Secret","apiVersion":"v1","metadata":{"resourceVersion":"8","annotations":{"k8s.io/initial-events-end":"true"}}}}` +
		`{"type":"ERROR","object":` + gone + "}\n"
	events := watchAll(t, reply(t, 200, stream))
	var types []watch.EventType
	for _, event := range events {
		types = append(types, event.Type)
	}
	if got := fmt.Sprint(types); got != "[ADDED MODIFIED DELETED BOOKMARK ERROR]" {
		t.Fatalf("events: %s", got)
	}
	wantJSON(t, events[0].Object, kept)
	wantJSON(t, events[1].Object, large)
	wantJSON(t, events[2].Object, kept)
	bookmark := events[3].Object.(metav1.Object)
	if bookmark.GetResourceVersion() != "8" || bookmark.GetAnnotations()[metav1.InitialEventsAnnotationKey] != "true" {
		t.Errorf("bookmark = %v", bookmark)
	}
	if err := apierrors.FromObject(events[4].Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("error event = %v", err)
	}
}

// An error event would make the reflector list everything again.
func TestCutWatchEndsQuietly(t *testing.T) {
	event := `{"type":"ADDED","object":` + sent + "}\n"
	for cut := 0; cut < len(event)-1; cut += 7 {
		client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, event+event[:cut])
			if cut%2 == 1 {
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			}
		})
		if events := watchAll(t, client); len(events) != 1 || events[0].Type != watch.Added {
			t.Errorf("cut at %d: %v", cut, events)
		}
	}
}

func TestBrokenWatchQuotesNothing(t *testing.T) {
	for _, stream := range []string{`{"type":"ADDED","object":{"hunter2":hunter2}}`, `["hunter2"]`, `{"type":"ADDED"}`} {
		events := watchAll(t, reply(t, 200, stream))
		if len(events) != 1 || events[0].Type != watch.Error || strings.Contains(fmt.Sprint(events[0].Object), "hunter2") {
			t.Errorf("%s: %v", stream, events)
		}
	}
}

// The tokenizer reuses its buffer as it reads, so every place where a read can end must be safe.
func TestFramesSurviveAnyChunking(t *testing.T) {
	annotated := strings.Replace(sent, `"annotations":{`, `"annotations":{"a":"b",`, 1)
	want := strings.Replace(kept, `"7"`, `"7","annotations":{"a":"b"}`, 1)
	const events = 40
	for padding := range 64 {
		stream := strings.Repeat(" ", padding) + strings.Repeat(`{"type":"ADDED","object":`+annotated+"}\n", events)
		var body io.Reader = strings.NewReader(stream)
		if padding%8 == 0 {
			body = iotest.OneByteReader(body)
		}
		frames := streaming.NewDecoder(framer{}.NewFrameReader(io.NopCloser(body)), eventSerializer{})
		decoder := restwatch.NewDecoder(frames, serializer{})
		for range events {
			eventType, obj, err := decoder.Decode()
			if _, name, _, version := Identity(obj); err != nil || eventType != watch.Added || name != "a" || version != "7" {
				t.Fatalf("padding %d: %s, %v, %v", padding, eventType, obj, err)
			}
			wantJSON(t, obj, want)
		}
	}
}
