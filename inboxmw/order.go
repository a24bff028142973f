package inboxmw

import (
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
)

// hidesErrors lists, by source file, Watermill's middleware that can turn a handler's
// error into success. Files identify it whatever the compiler inlines.
var hidesErrors = map[string]string{
	"retry.go":         "Retry",
	"poison.go":        "PoisonQueue",
	"ignore_errors.go": "IgnoreErrors",
}

// orderCheck refuses a handler that has such middleware between itself and its
// transaction, where the writes of a failed run would commit. A Router does not show its
// chain, so the check reads the stack, once, when the handler first asks for a transaction.
type orderCheck struct{ result atomic.Pointer[error] }

func (c *orderCheck) err() error {
	if result := c.result.Load(); result != nil {
		return *result
	}
	return nil
}

func (c *orderCheck) inspect() error {
	if c.result.Load() != nil {
		return c.err()
	}
	var (
		callers [256]uintptr
		passed  error
		result  *error // nil if the call comes from another goroutine than the handler's
	)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		// Where this middleware is nested, the outermost has the transaction.
		if strings.HasSuffix(frame.Function, "/inboxmw.(*middleware).handle") {
			result = new(passed)
		}
		if _, file, _ := strings.Cut(frame.File, "/message/router/middleware/"); hidesErrors[file] != "" {
			passed = fmt.Errorf("inboxmw: Watermill's %s runs inside the handler's transaction, "+
				"so the writes of a failed run would commit: add it before this middleware", hidesErrors[file])
		}
	}
	c.result.CompareAndSwap(nil, result)
	return c.err()
}
