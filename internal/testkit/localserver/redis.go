package localserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Redis is a throwaway server whose data survives Stop and Crash.
type Redis struct {
	Dir  string // holds the data and the log
	Port int

	program string
	args    []string
	mu      sync.Mutex
	process *Process
}

// StartRedis starts the redis-server on PATH, with further arguments such as
// "--requirepass", "secret".
func StartRedis(args ...string) (*Redis, error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf(`%w: run "make servers"`, err)
	}
	r := &Redis{program: program, args: args}
	if r.Dir, err = TempDir(); err != nil {
		return nil, err
	}
	if r.Port, err = FreePort(); err == nil {
		err = r.Start()
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Addr is the server's host:port.
func (r *Redis) Addr() string { return "127.0.0.1:" + strconv.Itoa(r.Port) }

// URL leads to database 0.
func (r *Redis) URL() string { return "redis://" + r.Addr() + "/0" }

// Start starts the server, on the same port as before, unless it is running.
func (r *Redis) Start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.process != nil {
		return nil
	}
	// Redis writes to the file before it replies, so without fsync it survives its own crash.
	args := append([]string{
		"--bind", "127.0.0.1", "--port", strconv.Itoa(r.Port), "--save", "", "--appendonly", "yes", "--appendfsync", "no",
	}, r.args...)
	var err error
	r.process, err = StartProcess(Command(r.Dir, r.program, args...), filepath.Join(r.Dir, "log"), r.ping)
	return err
}

func (r *Redis) ping(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(reply, "+PONG") && !strings.HasPrefix(reply, "-NOAUTH") {
		err = errors.New(reply)
	}
	return err
}

// Stop shuts the server down in good order.
func (r *Redis) Stop() { r.stop(syscall.SIGTERM) }

// Crash kills the server.
func (r *Redis) Crash() { r.stop(os.Kill) }

func (r *Redis) stop(signal os.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.process.Stop(signal)
	r.process = nil
}

// Close stops the server and deletes its files.
func (r *Redis) Close() error {
	r.Crash()
	return os.RemoveAll(r.Dir)
}
