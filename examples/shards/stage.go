package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

// stage is all the servers. Call close even if start has failed.
type stage struct {
	out       *log.Logger
	sites     [shardCount]site
	cluster   cluster
	consumers consumers
}

func (st *stage) start(ctx context.Context, command string) (err error) {
	if command, err = exec.LookPath(command); err != nil {
		return fmt.Errorf(`%w: run "make demo-shards", or name the command with -outbox`, err)
	}
	if command, err = filepath.Abs(command); err != nil {
		return err
	}
	var servers errgroup.Group
	servers.Go(func() error { return st.cluster.start(ctx) })
	for id := range st.sites {
		servers.Go(func() error { return st.sites[id].start(ctx, id) })
	}
	if err := servers.Wait(); err != nil {
		return err
	}
	for id := range st.sites {
		s := &st.sites[id]
		s.command, s.brokers = command, st.cluster.servers.Addrs()
		if err := s.startForwarder(); err != nil {
			return err
		}
	}
	return st.consumers.start(ctx, st.shards(), st.cluster.servers.Addrs())
}

func (st *stage) shards() (shards []*shard) {
	for _, s := range st.sites {
		shards = append(shards, s.shard)
	}
	return shards
}

// showLogs helps to explain a failure, before the logs are removed.
func (st *stage) showLogs() {
	show := func(name, text string) {
		if text != "" {
			st.out.Printf("\nThe log of %s ends:\n%s", name, text[max(0, len(text)-1500):])
		}
	}
	for id, s := range st.sites {
		show(fmt.Sprintf("shard %d's forwarder", id), s.forwarderLog())
	}
	show("the consumers", st.consumers.log.String())
}

func (st *stage) close() error {
	failures := []error{st.consumers.close()}
	for id := range st.sites {
		failures = append(failures, st.sites[id].close())
	}
	return errors.Join(append(failures, st.cluster.close())...)
}

// await polls until done. It takes errors for passing ones, since servers are being killed.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); ; {
		ok, err := done()
		if ok && err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("gave up waiting for %s", what), err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(25 * time.Millisecond):
		}
	}
}
