package cluster

import "syscall"

// A group of its own keeps the terminal's interrupt from a child, so that its parent decides when it stops.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
