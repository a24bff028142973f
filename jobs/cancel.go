package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/publishing"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/publisher"
)

// ErrCancelled is the [context.Cause] of a run whose job has been cancelled. It wraps
// [context.Canceled].
var ErrCancelled = handling.ErrCancelled

// Ref names an enqueued job. Set one field.
type Ref struct {
	// UUID is that of [Enqueued].
	UUID string
	// UniqueKey stands for the latest job that was enqueued with it.
	UniqueKey string
}

// Cancel ends a job that is waiting, scheduled, retrying, dead or running, and frees its Key and
// UniqueKey. It commits or rolls back with the transaction that [Job.Enqueue] would use, and waits
// for no worker. found is false if there is no such job, or it has finished or is being cancelled.
//
// A running job's context ends within a second of the commit, with the cause [ErrCancelled]. The
// job may yet succeed first. Either its writes commit and it has [Succeeded], or it is [Cancelled]
// and they do not. [Job.Wait] tells which, maybe before the function has returned. Its Key goes on
// only then, and what it does outside its transaction stays done.
func (j *Job[T]) Cancel(ctx context.Context, pub *publisher.Publisher, ref Ref) (found bool, err error) {
	job, err := j.spec.resolve(pub, ref)
	if err == nil {
		found, err = (*publishing.Publisher)(pub).Cancel(ctx, job)
	}
	if err != nil {
		return false, fmt.Errorf("jobs: cancel %.120q: %w", j.spec.name, err)
	}
	return found, nil
}

// resolve checks the arguments of a call about one job, before any SQL.
func (s *spec) resolve(pub *publisher.Publisher, ref Ref) (store.JobRef, error) {
	err := cmp.Or(s.validate(), wire.CheckText("UUID", ref.UUID, wire.MaxUUID), wire.CheckText("UniqueKey", ref.UniqueKey, wire.MaxKey))
	switch {
	case pub == nil:
		err = errors.New("the publisher is nil")
	case (ref.UUID == "") == (ref.UniqueKey == ""):
		err = errors.New("set the Ref's UUID or its UniqueKey, and not both")
	}
	return store.JobRef{Topic: s.topic(), UUID: ref.UUID, UniqueKey: ref.UniqueKey}, err
}
