//go:build unix && !linux

package localserver

import "syscall"

func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
