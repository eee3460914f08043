// Package watchdog finds out where code that ignores its deadline is stuck. Go cannot stop such code, so the most
// that a caller can do is report it and go on without it. It also turns panics into errors.
package watchdog

import (
	"context"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// LoadTimeout bounds parsing a spec, and building its handlers.
	LoadTimeout = 30 * time.Second
	maxStack    = 16 << 10
)

var lastTask atomic.Uint64

// Task identifies a piece of work by a profiler label on its goroutines.
type Task string

// NewTask returns a task that no goroutine belongs to yet.
func NewTask() Task { return Task(strconv.FormatUint(lastTask.Add(1), 10)) }

// Enter makes the calling goroutine, and those that it starts, belong to the task.
func (t Task) Enter() {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("task", string(t))))
}

// Stack returns the present stacks of the task's goroutines. They name functions and lines, and hold no values.
func (t Task) Stack() string {
	var profile, stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A strings.Builder never fails.
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if _, stack, ok := strings.Cut(record, fmt.Sprintf("# labels: {\"task\":%q}\n", t)); ok {
			stacks.WriteString(stack + "\n\n")
		}
	}
	return stacks.String()[:min(stacks.Len(), maxStack)]
}

// StalledError is the error for a call that [Run] has given up on.
type StalledError struct {
	Stack string
}

func (e *StalledError) Error() string {
	return fmt.Sprintf("did not finish within %s; the log has its stack", LoadTimeout)
}

// Run calls f on a goroutine of its own and returns its result, or its panic as an error. If [LoadTimeout] passes or ctx
// ends first, it returns an error and leaves f running.
func Run[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var value, none T
	task, done := NewTask(), make(chan error, 1)
	go func() {
		task.Enter()
		done <- Recover(func() (err error) {
			value, err = f()
			return err
		})
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(LoadTimeout):
		return none, &StalledError{Stack: task.Stack()}
	}
}

// Recover turns a panic in call into an error that has its stack.
func Recover(call func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
	}()
	return call()
}
