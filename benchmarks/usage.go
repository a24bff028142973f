package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// clockTick is the unit of the times in /proc, which Linux fixes for user space.
const clockTick = 10 * time.Millisecond

// serverCPU is the processor time that PostgreSQL has used, in all its processes.
func (l *lab) serverCPU() (time.Duration, error) {
	pidFile, err := os.ReadFile(filepath.Join(l.server.Dir, "data", "postmaster.pid"))
	if err != nil {
		return 0, err
	}
	first, _, _ := strings.Cut(string(pidFile), "\n")
	postmaster, err := strconv.Atoi(first)
	if err != nil {
		return 0, fmt.Errorf("read postmaster.pid: %w", err)
	}
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", postmaster))
	if err != nil {
		return 0, err
	}
	total := processCPU(postmaster)
	for child := range strings.FieldsSeq(string(children)) {
		pid, _ := strconv.Atoi(child)
		total += processCPU(pid)
	}
	return total, nil
}

// processCPU includes the children that have ended. It is 0 for a process that has.
func processCPU(pid int) time.Duration {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat()
	return time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * clockTick
}

// privateMemory is a process's resident memory in bytes, without mapped files such as
// the tally.
func privateMemory(pid int) uint64 { return processStatus(pid).RssAnon }

// wholeMemory is all of a process's resident memory in bytes, its program and libraries included.
func wholeMemory(pid int) uint64 { return processStatus(pid).VmRSS }

// processStatus is empty for a process that has ended.
func processStatus(pid int) procfs.ProcStatus {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}
	}
	status, _ := proc.NewStatus()
	return status
}

func processorName() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 {
			return cpus[0].ModelName
		}
	}
	return "an unknown processor"
}

// watching runs work, and calls look at intervals meanwhile and once at its end.
func watching(every time.Duration, look, work func() error) error {
	ended := make(chan error, 1)
	go func() { ended <- work() }()
	var lookErr error
	for ticks := time.Tick(every); ; {
		select {
		case <-ticks:
			lookErr = cmp.Or(lookErr, look())
		case err := <-ended:
			return cmp.Or(err, lookErr, look())
		}
	}
}
