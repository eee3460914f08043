package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/watchwright/watchwright/handlers/internal/web"
)

const maxRetryAfter = time.Hour

// throttledError is a 429 response with a Retry-After header.
type throttledError struct{ wait time.Duration }

func (e throttledError) Error() string {
	return fmt.Sprintf("it answered 429 and asked to be called again in %s", e.wait)
}

// unavailableError is a call that got no response, or a status other than 200.
type unavailableError struct{ error }

func (e unavailableError) Unwrap() error { return e.error }

// caller posts requests to one handler's hooks.
type caller struct {
	transport *web.Transport
	http      *http.Client
	timeout   time.Duration
	tokenFile string
}

func newCaller(c *config) *caller {
	transport := &web.Transport{CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile}
	return &caller{transport: transport, timeout: c.timeout, tokenFile: c.BearerTokenFile, http: &http.Client{
		Transport: transport,
		// A redirect would send the objects to a server that the config does not name.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// call posts a request and decodes the reply. Its errors never quote the reply, because a hook's error page may repeat the
// Secrets that it was sent.
func (c *caller) call(ctx context.Context, name, address string, request, reply any) error {
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	body, err := c.post(limited, address, request)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = unavailableError{fmt.Errorf("it did not answer within %s", c.timeout)}
	}
	if err == nil {
		err = decode(body, reply)
	}
	if err != nil {
		return fmt.Errorf("%s hook: %w", name, err)
	}
	return nil
}

func (c *caller) post(ctx context.Context, address string, request any) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, web.WithoutURL(err)
	}
	req.Header.Set("Content-Type", "application/json")
	if c.tokenFile != "" {
		token, err := os.ReadFile(c.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("bearerTokenFile: %w", err)
		}
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, unavailableError{web.WithoutURL(err)}
	}
	defer func() { _ = resp.Body.Close() }()
	if err := checkStatus(resp); err != nil {
		return nil, err
	}
	body, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	if len(body) > maxReplyBytes {
		return nil, fmt.Errorf("the reply is larger than %d MiB", maxReplyBytes>>20)
	}
	return body, err
}

func checkStatus(resp *http.Response) error {
	code := resp.StatusCode
	if code == http.StatusOK {
		return nil
	}
	if wait := retryAfter(resp.Header.Get("Retry-After")); code == http.StatusTooManyRequests && wait > 0 {
		return throttledError{min(wait, maxRetryAfter)}
	}
	if code/100 == 3 {
		return unavailableError{fmt.Errorf("it answered %d, and redirects are not followed", code)}
	}
	return unavailableError{fmt.Errorf("it answered %d %s", code, http.StatusText(code))}
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	return 0
}
