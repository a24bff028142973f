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
	// Redis writes to the file before it replies, so without fsync it survives its own crash.
	// A replica that is sent a file, and not a stream, comes online without a pause.
	return startRedis(nil, append([]string{"--save", "", "--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync", "no"}, args...))
}

func startRedis(config, args []string) (*Redis, error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, fmt.Errorf(`%w: run "make servers"`, err)
	}
	r := &Redis{program: program, args: args}
	if r.Dir, err = TempDir(); err != nil {
		return nil, err
	}
	if r.Port, err = FreePort(); err == nil {
		err = r.writeConfig(config)
	}
	if err == nil {
		err = r.Start()
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

const redisConfig = "redis.conf"

// writeConfig makes the file in which a sentinel, which may run as another user, keeps its state.
func (r *Redis) writeConfig(lines []string) error {
	path := filepath.Join(r.Dir, redisConfig)
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		return err
	}
	return os.Chmod(path, 0o666)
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
	args := append([]string{filepath.Join(r.Dir, redisConfig), "--bind", "127.0.0.1", "--port", strconv.Itoa(r.Port)}, r.args...)
	var err error
	r.process, err = StartProcess(Command(r.Dir, r.program, args...), filepath.Join(r.Dir, "log"), r.ping)
	return err
}

func (r *Redis) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := r.ask(ctx, "PING")
	if err != nil && strings.HasPrefix(err.Error(), "-NOAUTH") {
		return nil
	}
	return err
}

// ask sends a command whose reply is one string or number.
func (r *Redis) ask(ctx context.Context, command string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr())
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
		return "", err
	}
	reader := bufio.NewReader(conn)
	line, err := reader.ReadString('\n')
	if err != nil {
		return "", err
	}
	if line[0] == '-' {
		return "", errors.New(line)
	}
	text := strings.TrimSpace(line[1:])
	if size, err := strconv.Atoi(text); line[0] == '$' && err == nil && size >= 0 {
		bulk := make([]byte, size)
		_, err := io.ReadFull(reader, bulk)
		return string(bulk), err
	}
	return text, nil
}

// Await repeats a command, whose reply is one string or number, until that contains want.
func (r *Redis) Await(command, want string) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for {
		reply, err := r.ask(ctx, command)
		if err == nil && strings.Contains(reply, want) {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return errors.Join(fmt.Errorf("%s answers %s with %q, which lacks %q", r.Addr(), command, reply, want), err)
		}
	}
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
func (r *Redis) Close() (err error) {
	r.Crash()
	// A child that was saving a snapshot outlives the server, and can add a file meanwhile.
	for range 5 {
		if err = os.RemoveAll(r.Dir); err == nil {
			break
		}
	}
	return err
}
