// Package localserver starts throwaway servers on loopback, from installed binaries, for
// the tests, the demo and the benchmarks.
package localserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"
)

const startTimeout = 2 * time.Minute

// givenPorts may belong to servers that have yet to start, or are stopped.
var givenPorts sync.Map

// FreePort returns a loopback port that nothing listens on now, and never one port twice.
func FreePort() (int, error) {
	for {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return 0, err
		}
		address, _ := l.Addr().(*net.TCPAddr)
		_, given := givenPorts.LoadOrStore(address.Port, struct{}{})
		if err := l.Close(); err != nil || !given {
			return address.Port, err
		}
	}
}

// Process is a running server.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// StartProcess runs a server with its output appended to logPath, and returns once ready
// succeeds. Make cmd with Command.
func StartProcess(cmd *exec.Cmd, logPath string, ready func(context.Context) error) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // how a throwaway server ends is of no interest
		close(p.exited)
	}()

	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for {
		if err = ready(ctx); err == nil {
			return p, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-p.exited:
		case <-ctx.Done():
			p.Stop(os.Kill)
		}
		output, _ := os.ReadFile(logPath)
		return nil, fmt.Errorf("%s did not start: %w\n%s", cmd.Path, err, output[max(0, len(output)-2000):])
	}
}

// Stop sends the signal and waits for the server to exit. On a nil Process it does nothing.
func (p *Process) Stop(signal os.Signal) {
	if p == nil {
		return
	}
	if p.cmd.Process.Signal(signal) != nil {
		_ = p.cmd.Process.Kill() // fails only if it has exited
	}
	<-p.exited
}
