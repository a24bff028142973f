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

// orderCheck fails a run that has such middleware between its handler and its
// transaction, where the writes of a failed try would commit. A Router does not show its
// chain, so the check reads the stack whenever the transaction is asked for. One pass
// proves nothing, since that request may have come from above the middleware. The refusal
// ends with the run: messages that never ask for the transaction have no writes to lose.
type orderCheck struct{ refusal atomic.Pointer[error] }

func (c *orderCheck) err() error {
	if refusal := c.refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

func (c *orderCheck) inspect() error {
	var (
		callers [256]uintptr
		passed  string
	)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		// Where this middleware is nested, the outermost has the transaction.
		if passed != "" && strings.HasSuffix(frame.Function, "/inboxmw.(*middleware).handle") {
			c.refusal.Store(new(fmt.Errorf("inboxmw: Watermill's %s runs inside the handler's transaction, "+
				"so the writes of a failed run would commit: add it before this middleware", passed)))
			break
		}
		if _, file, _ := strings.Cut(frame.File, "/message/router/middleware/"); hidesErrors[file] != "" {
			passed = hidesErrors[file]
		}
	}
	return c.err()
}
