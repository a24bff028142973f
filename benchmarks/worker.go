package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/pprof"
	"time"
)

// Every consumer runs in a process of its own: this program, with its orders in
// workerVariable. It prints a line when it is ready, starts on a line of input, and stops
// at the end of its input.
const workerVariable = "OUTBOX_BENCHMARK_WORKER"

type orders struct {
	URL      string
	Tally    string
	Profile  string
	Setup    setup
	Workload workload
}

func runWorker(spec string) error {
	var o orders
	if err := json.Unmarshal([]byte(spec), &o); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	tally, err := openTally(o.Tally)
	if err != nil {
		return err
	}
	pool, err := connect(context.Background(), o.URL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if o.Profile != "" {
		file, err := os.Create(o.Profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Println("ready")
	input := bufio.NewScanner(os.Stdin)
	if !input.Scan() {
		return input.Err()
	}
	go func() {
		input.Scan()
		stop()
	}()
	return o.Setup.system().consume(ctx, pool, handler{workload: o.Workload, tally: tally})
}

// crew is the worker processes of a trial.
type crew struct {
	processes []*exec.Cmd
	inputs    []io.WriteCloser
	// peakMemory is the most that watchMemory saw one of them use.
	peakMemory uint64
}

// hire starts n workers, which wait for begin. The caller must dismiss them.
func (t *trial) hire(ctx context.Context, n int, s setup, w workload, tally *tally) (*crew, error) {
	spec, err := json.Marshal(orders{URL: t.url, Tally: tally.path, Profile: t.profilePath(), Setup: s, Workload: w})
	if err != nil {
		return nil, err
	}
	c := &crew{}
	for range n {
		if err := c.add(ctx, t.program, string(spec)); err != nil {
			return nil, errors.Join(fmt.Errorf("start a worker: %w", err), c.dismiss())
		}
	}
	return c, nil
}

func (c *crew) add(ctx context.Context, program, spec string) error {
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), workerVariable+"="+spec)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.processes, c.inputs = append(c.processes, cmd), append(c.inputs, input)
	_, err = bufio.NewReader(output).ReadString('\n')
	return err
}

func (c *crew) begin() (err error) {
	for _, input := range c.inputs {
		_, failure := fmt.Fprintln(input, "begin")
		err = errors.Join(err, failure)
	}
	return err
}

// dismiss waits for the workers to shut down. A second call does nothing.
func (c *crew) dismiss() (err error) {
	for _, input := range c.inputs {
		err = errors.Join(err, input.Close())
	}
	for _, process := range c.processes {
		err = errors.Join(err, process.Wait())
	}
	c.processes, c.inputs = nil, nil
	return err
}

func (c *crew) cpu() (total time.Duration) {
	for _, process := range c.processes {
		total += processCPU(process.Process.Pid)
	}
	return total
}

func (c *crew) watchMemory() {
	for _, process := range c.processes {
		c.peakMemory = max(c.peakMemory, privateMemory(process.Process.Pid))
	}
}

// awaitAcks returns once n messages have been handled and their acks are stored.
func (c *crew) awaitAcks(ctx context.Context, q queue, tally *tally, n int) error {
	polls := 0
	return await(ctx, 4*time.Millisecond, func() (bool, error) {
		if polls++; polls%16 == 0 {
			c.watchMemory()
		}
		if tally.handled() < n {
			return false, nil
		}
		return q.stored(ctx)
	})
}
