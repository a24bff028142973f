//go:build faults && unix

package faults

import (
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
)

// supervisor keeps one process running, as a service manager would.
type supervisor struct {
	rig     *rig
	role    role
	address string // the file from which its processes read the database's address
	done    chan struct{}

	mu      sync.Mutex
	program string
	current *process
	retired bool
}

type process struct {
	number int64
	cmd    *exec.Cmd
	doomed bool // has been told to end
	exited chan struct{}
}

func (r *rig) supervise(role role, address string) *supervisor {
	s := &supervisor{rig: r, role: role, address: address, program: r.program, done: make(chan struct{})}
	first := s.start()
	go func() {
		defer close(s.done)
		for p := first; p != nil; p = s.start() {
			s.wait(p)
		}
	}()
	r.t.Cleanup(func() { s.retire(syscall.SIGKILL) })
	return s
}

// start returns nil once the supervisor has retired.
func (s *supervisor) start() *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired {
		return nil
	}
	r := s.rig
	number := r.children.Add(1)
	spec := get(json.Marshal(child{
		Role: s.role, Number: number, Seed: r.seed, Load: r.load, HistoryFile: r.path("history"), AddressFile: s.address, Trap: r.trap(),
	}))
	cmd := exec.Command(s.program) //nolint:noctx // ended by signals
	cmd.Env = append(os.Environ(), childVariable+"="+string(spec))
	cmd.Stdout, cmd.Stderr = r.log, r.log
	get(cmd.StdinPipe())
	must(cmd.Start())
	s.current = &process{number: number, cmd: cmd, exited: make(chan struct{})}
	return s.current
}

// wait fails the run if a process ends unasked, or ends badly.
func (s *supervisor) wait(p *process) {
	err := p.cmd.Wait()
	s.mu.Lock()
	doomed := p.doomed
	s.mu.Unlock()
	close(p.exited)
	if !doomed || p.cmd.ProcessState.ExitCode() > 0 {
		s.rig.t.Errorf("a %s ended by itself: %v", s.role, err)
		time.Sleep(time.Second)
	}
}

// end sends SIGKILL or SIGTERM, and waits for the process to exit.
func (s *supervisor) end(signal syscall.Signal) {
	s.mu.Lock()
	p := s.current
	p.doomed = true
	retired := s.retired
	s.mu.Unlock()
	if signal == syscall.SIGTERM && !retired { // one that retires has nothing left to run
		must(s.rig.recorder.Record(Event{Kind: Terminating, Time: Now(), Tx: CallOf(p.number, 0)}))
	}
	_ = p.cmd.Process.Signal(signal) // it may have gone already
	select {
	case <-p.exited:
	case <-time.After(patience):
		assert.Fail(s.rig.t, "a process did not end", "a %s outlived %v by %v", s.role, signal, patience)
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // leaves its stacks in the log
	}
}

// freeze stops the process until meanwhile returns.
func (s *supervisor) freeze(meanwhile func()) {
	s.mu.Lock()
	p := s.current.cmd.Process
	s.mu.Unlock()
	_ = p.Signal(syscall.SIGSTOP)
	defer func() { _ = p.Signal(syscall.SIGCONT) }()
	meanwhile()
}

// deploy replaces the process with one of another program.
func (s *supervisor) deploy(program string) {
	s.mu.Lock()
	s.program = program
	s.mu.Unlock()
	s.end(syscall.SIGTERM)
}

// retire ends the process for good.
func (s *supervisor) retire(signal syscall.Signal) {
	s.mu.Lock()
	s.retired = true
	s.mu.Unlock()
	s.end(signal)
	<-s.done
}
