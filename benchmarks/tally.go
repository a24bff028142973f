package main

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// tally records when each message was handled. It lives in a mapped file, so that worker
// processes write it at the cost of two atomic operations, and the parent reads it.
type tally struct {
	path    string
	mapping []byte
	count   *atomic.Int64
	times   []atomic.Int64 // by message number, in Unix nanoseconds
	// ends and processes are kept only for a traced workload.
	ends, processes []atomic.Int64
}

const (
	word    = 8
	columns = 3
)

var ownProcess = int64(os.Getpid())

func createTally(messages int) (*tally, error) {
	file, err := os.CreateTemp("/dev/shm", "outbox-tally-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Truncate(int64(word*(columns*messages+1))), file.Close()); err != nil {
		return nil, err
	}
	return openTally(file.Name())
}

func openTally(path string) (*tally, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	mapping, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	words := unsafe.Slice((*atomic.Int64)(unsafe.Pointer(&mapping[0])), len(mapping)/word)
	// The workers of the last release know the count and the first column.
	n, rest := len(words)/columns, words[1:]
	return &tally{path: path, mapping: mapping, count: &words[0], times: rest[:n], ends: rest[n : 2*n], processes: rest[2*n:]}, nil
}

func (t *tally) remove() {
	_ = syscall.Munmap(t.mapping)
	_ = os.Remove(t.path)
}

func (t *tally) record(number int) {
	t.times[number].Store(time.Now().UnixNano())
	t.count.Add(1)
}

func (t *tally) recordEnd(number int) {
	t.ends[number].Store(time.Now().UnixNano())
	t.processes[number].Store(ownProcess)
}

func (t *tally) handled() int { return int(t.count.Load()) }

// check fails unless the first n messages were handled once each, in order within each
// of the keys.
func (t *tally) check(n, keys int) error {
	if t.handled() != n {
		return fmt.Errorf("%d messages were handled, not %d", t.handled(), n)
	}
	for i := range n {
		at := t.times[i].Load()
		if at == 0 {
			return fmt.Errorf("message %d was not handled", i)
		}
		if keys > 0 && i >= keys && at < t.times[i-keys].Load() {
			return fmt.Errorf("message %d overtook message %d of its key", i, i-keys)
		}
	}
	return nil
}

// checkOnly fails unless these messages were handled once each, and no others were.
func (t *tally) checkOnly(numbers []int) error {
	for _, number := range numbers {
		if t.times[number].Load() == 0 {
			return fmt.Errorf("message %d is finished, and was not handled", number)
		}
	}
	if t.handled() != len(numbers) {
		return fmt.Errorf("%d messages were handled, and %d are finished", t.handled(), len(numbers))
	}
	return nil
}
