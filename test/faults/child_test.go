//go:build faults && unix

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/publisher"
)

// childVariable makes the test binary one of the suite's processes. It holds a child as JSON.
const childVariable = "OUTBOX_FAULTS_CHILD"

type role string

const (
	publishing role = "publisher"
	working    role = "worker"
	operating  role = "operator"
)

// child is one process of the system under test. The last release must be able to read it.
type child struct {
	Role   role
	Number int64 // unique in a run
	Seed   uint64
	Load   workload
	// HistoryFile is shared by all. AddressFile says where the database is now, as DNS would.
	HistoryFile, AddressFile string
	Trap                     trap

	recorder *Recorder
	pool     *pgxpool.Pool
	pub      *publisher.Publisher
	logger   watermill.LoggerAdapter
}

func TestMain(m *testing.M) {
	spec := os.Getenv(childVariable)
	if spec == "" {
		os.Exit(m.Run())
	}
	var c child
	must(json.Unmarshal([]byte(spec), &c))
	c.run()
}

// run returns after SIGTERM.
func (c *child) run() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends if the harness dies
		os.Exit(1)
	}()
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	log.SetPrefix(fmt.Sprintf("%s %d ", c.Role, c.Number))
	c.logger = &watermill.StdLoggerAdapter{ErrorLogger: log.Default()}
	c.recorder = get(NewRecorder(c.HistoryFile))
	c.pool = c.connect()
	c.pub = get(publisher.New(c.pool, publisher.Config{RequireTransaction: true}, nil))

	switch c.Role {
	case publishing:
		c.publish(ctx)
	case working:
		c.work(ctx)
	case operating:
		c.operate(ctx)
	}
}

func (c *child) connect() *pgxpool.Pool {
	config := get(pgxpool.ParseConfig("postgres://postgres@127.0.0.1/postgres?sslmode=disable&connect_timeout=2&pool_max_conns=8"))
	config.ConnConfig.RuntimeParams["application_name"] = string(c.Role)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, string(get(os.ReadFile(c.AddressFile))))
		if err == nil && c.Role == operating {
			conn = trappedConn{conn, c.Trap}
		}
		return conn, err
	}
	return get(pgxpool.NewWithConfig(context.Background(), config))
}

func (c *child) record(events ...Event) { must(c.recorder.Record(events...)) }

// random returns one of the process's streams of random numbers.
func (c *child) random(stream int64) *rand.Rand {
	return rand.New(rand.NewPCG(c.Seed, uint64(c.Number<<40+stream)))
}

// must ends a child on an error that no fault explains, which fails the run.
func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func upTo(r *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(most)))
}
