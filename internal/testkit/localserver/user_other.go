//go:build !unix

package localserver

import (
	"os"
	"os/exec"
)

// TempDir makes a directory that a Command can write to.
func TempDir() (string, error) { return os.MkdirTemp("", "outbox-server-") }

// Command prepares a server's program to run in dir.
func Command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	return cmd
}

// OwnCommand is Command: servers run as we do.
func OwnCommand(dir, program string, args ...string) *exec.Cmd { return Command(dir, program, args...) }
