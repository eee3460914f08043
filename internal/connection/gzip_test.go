package connection

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

// The server flushes each event of a watch, and may end one gzip member and start another.
func TestEachFlushIsReadBeforeTheNext(t *testing.T) {
	send := make(chan func(*gzip.Writer, io.Writer))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		for out := gzip.NewWriter(w); http.NewResponseController(w).Flush() == nil; {
			write, more := <-send
			if !more {
				return
			}
			write(out, w)
		}
	}))
	defer server.Close()
	defer close(send)
	resp, err := (&http.Client{Transport: transport{next: server.Client().Transport, compress: true}}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for i, want := range []string{"first", "second", "third", "fourth"} {
		send <- func(out *gzip.Writer, w io.Writer) {
			_, _ = out.Write([]byte(want))
			if _ = out.Flush(); i%2 == 1 {
				_ = out.Close()
				out.Reset(w)
			}
		}
		got := make([]byte, len(want))
		if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != want {
			t.Fatalf("read %q (%v), want %q", got, err, want)
		}
	}
}
