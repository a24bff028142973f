package localserver

import "syscall"

// dieWithParent stops the server if we crash before we can.
func dieWithParent(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }
