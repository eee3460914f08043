//go:build !linux

package cluster

import "syscall"

// There is no parent-death signal here, so children share our group and the terminal's interrupt.
func childAttributes() *syscall.SysProcAttr { return nil }
