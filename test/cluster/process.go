package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// startTimeout is how long a program may take to get ready on a busy machine.
const startTimeout = 3 * time.Minute

// Command is a program to run beside the control plane. Check that it listens on loopback only.
type Command struct {
	// Program is the name of a pinned program (see [Program]), a path, or a name on PATH.
	Program string
	Args    []string
	// Env is added to this process's environment.
	Env []string
}

// Process is a running program. On Linux it dies with this process, however that ends.
type Process struct {
	Pid int
	// LogFile holds its standard output and standard error.
	LogFile string

	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// StartProcess starts a program, which runs until it or the cluster is stopped. The context limits only the start.
func (c *Cluster) StartProcess(ctx context.Context, command Command) (*Process, error) {
	path := command.Program
	if _, ok := pinned[path]; ok {
		var err error
		if path, err = Program(ctx, path); err != nil {
			return nil, err
		}
	}
	log, err := os.CreateTemp(c.Dir, filepath.Base(path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), path, command.Args...)
	cmd.Env = slices.Concat(os.Environ(), c.Env, command.Env)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()

	p := &Process{LogFile: log.Name(), cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent-death signal follows the thread that forked, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.Pid = cmd.Process.Pid
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes = append(slices.DeleteFunc(c.processes, (*Process).Exited), p)
	return p, nil
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns when the process has ended, with an error unless its status was 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill ends the process with no warning, and waits for it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM and returns as Wait does. After a minute it kills.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	defer time.AfterFunc(Patience, p.Kill).Stop()
	return p.Wait()
}

// Log returns all that the process has written so far.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string { return Tail(p.Log(), lines) }

// Tail returns the last lines of a text.
func Tail(text string, lines int) string {
	all := strings.Split(strings.TrimRight(text, "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// PeakRSS returns the most memory, in bytes, that the running process has had resident. It needs Linux.
func (p *Process) PeakRSS() (int64, error) { return p.memory("VmHWM:") }

// RSS returns the memory, in bytes, that the process has resident now. It needs Linux.
func (p *Process) RSS() (int64, error) { return p.memory("VmRSS:") }

// AnonymousRSS is the part of RSS that no file backs, and that the kernel therefore cannot drop. It needs Linux.
func (p *Process) AnonymousRSS() (int64, error) { return p.memory("RssAnon:") }

func (p *Process) memory(field string) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(status), field)
	var kib int64
	if _, err := fmt.Sscan(value, &kib); err != nil {
		return 0, fmt.Errorf("reading %s of process %d: %w", field, p.Pid, err)
	}
	return kib << 10, nil
}

// WaitUntil returns once ready returns nil. If the process ends or takes minutes, the error ends with its log.
func (p *Process) WaitUntil(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := Poll(ctx, startTimeout, func() error {
		if p.Exited() {
			cancel(fmt.Errorf("it ended with %s", p.cmd.ProcessState))
		}
		return ready()
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w\n%s", filepath.Base(p.cmd.Path), err, p.Tail(30))
	}
	return nil
}

// WaitHTTP waits, as WaitUntil does, for a plain HTTP address to answer 200.
func (p *Process) WaitHTTP(ctx context.Context, url string) error {
	return p.WaitUntil(ctx, func() error {
		_, err := HTTPGet(ctx, url)
		return err
	})
}

// HTTPGet returns the body at a plain HTTP address, or an error unless the status is 200.
func HTTPGet(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
	}
	return body, err
}
