package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// The range lies below the ports that the kernel gives to outgoing connections and to listeners on port 0.
const firstPort, portCount = 20000, 4000

// FreePort returns a loopback port that nothing listens on. No other caller, in this process or another,
// gets it until this process ends, so it stays free while a program restarts.
func FreePort() (int, error) {
	dir := filepath.Join(os.TempDir(), fmt.Sprint("watchwright-ports-", os.Getuid()))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	offset := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (offset+i)%portCount
		// A bare descriptor, because the garbage collector would close an os.File and so drop the lock.
		fd, err := syscall.Open(filepath.Join(dir, strconv.Itoa(port)), syscall.O_CREAT|syscall.O_RDWR|syscall.O_CLOEXEC, 0o600)
		if err != nil {
			return 0, fmt.Errorf("reserving a port in %s: %w", dir, err)
		}
		if syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) == nil && unused(port) {
			return port, nil
		}
		_ = syscall.Close(fd)
	}
	return 0, errors.New("no free port on loopback")
}

// unused binds the port without listening: a child forked just now would keep a listener open until its exec.
func unused(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// FreeAddress returns "127.0.0.1:PORT" for a [FreePort].
func FreeAddress() (string, error) {
	port, err := FreePort()
	return loopback(port), err
}

func freePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		var err error
		if ports[i], err = FreePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
