package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// noPipelinePool keeps pipelines in a client's main pool. With a pool of their own, a
// server that is down is dialled twice for each.
const noPipelinePool = -1

var errUnreplicated = errors.New("too few replicas have the entry")

// addsEntries reports whether a command is a send: a message's XADD or a batch's EVAL.
func addsEntries(cmd goredis.Cmder) bool { return cmd.Name() == "xadd" || cmd.Name() == "eval" }

// awaitReplicas makes each send on a server's client fail unless n replicas have its entries.
func awaitReplicas(node *goredis.Client, n int) {
	if n > 0 {
		node.AddHook(replicaWait{node, n})
	}
}

// replicaWait is a hook that puts WAIT behind a send in one pipeline, since WAIT covers only
// the writes of its own connection. As a hook of each node, it follows a Cluster's redirects.
type replicaWait struct {
	node     *goredis.Client
	replicas int
}

// ProcessHook turns a lone send into a pipeline.
func (w replicaWait) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		if !addsEntries(cmd) {
			return next(ctx, cmd)
		}
		_, err := w.node.Pipelined(ctx, func(pipe goredis.Pipeliner) error { return pipe.Process(ctx, cmd) })
		return err
	}
}

// ProcessPipelineHook gets that pipeline, or the ASKING and the send that follow an ASK.
func (w replicaWait) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []goredis.Cmder) error {
		if !slices.ContainsFunc(cmds, addsEntries) {
			return next(ctx, cmds)
		}
		// Half of the send's time leaves the rest for connecting and for the reply. Zero would mean for ever.
		deadline, _ := ctx.Deadline()
		wait := goredis.NewIntCmd(ctx, "wait", w.replicas, max(time.Until(deadline).Milliseconds()/2, 1))
		if err := cmp.Or(next(ctx, append(slices.Clip(cmds), wait)), wait.Err()); err != nil {
			return err
		}
		if wait.Val() < int64(w.replicas) {
			return fmt.Errorf("%w: %d of %d", errUnreplicated, wait.Val(), w.replicas)
		}
		return nil
	}
}

func (replicaWait) DialHook(next goredis.DialHook) goredis.DialHook { return next }
