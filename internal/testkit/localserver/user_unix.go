//go:build unix

package localserver

import (
	"os"
	"os/exec"
	"syscall"
)

// nobody is the user and group that servers run as when we are root, which PostgreSQL
// and PgBouncer refuse to be.
const nobody = 65534

// TempDir makes a directory that a Command can write to.
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "outbox-server-")
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	return dir, err
}

// Command prepares a server's program to run in dir, never as root.
func Command(dir, program string, args ...string) *exec.Cmd {
	cmd := OwnCommand(dir, program, args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	dieWithParent(cmd.SysProcAttr, syscall.SIGQUIT) // on which PostgreSQL takes its children along
	return cmd
}

// OwnCommand is Command for a program that runs as we do, and so can read our files. It has
// a process group of its own, so that Ctrl-C reaches only us and we stop it in good order.
func OwnCommand(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // a server outlives the call that starts it
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr, syscall.SIGKILL)
	return cmd
}
