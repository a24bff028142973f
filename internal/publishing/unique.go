package publishing

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Outcome is what became of a job.
type Outcome struct {
	// UUID is the job's, or for a Duplicate, that of the job that holds its key.
	UUID      string
	Duplicate bool
}

// uniqueJobs holds the unique keys of a call's jobs, and collects their outcomes.
type uniqueJobs struct {
	keys      []store.Unique
	outcomes  []Outcome
	byMessage map[*message.Message]int
	byUUID    map[string]int
	// passed is set once jobs have been recognised, and replaced once others were taken for them.
	passed, replaced bool
}

// stranger is the place of a message that is none of the call's jobs.
const stranger = -1

func newUniqueJobs(jobs []*message.Message, keys []store.Unique) *uniqueJobs {
	u := &uniqueJobs{keys: keys, outcomes: make([]Outcome, len(jobs)), byMessage: map[*message.Message]int{}, byUUID: map[string]int{}}
	for i, job := range jobs {
		u.outcomes[i].UUID, u.byMessage[job], u.byUUID[job.UUID] = job.UUID, i, i
	}
	return u
}

// find returns the place of each message among the jobs. An Intercept may pass on the job
// itself, a copy with its UUID, or a replacement for each, in order.
func (u *uniqueJobs) find(messages []*message.Message) ([]int, error) {
	places, found := make([]int, len(messages)), false
	for i, msg := range messages {
		place, ok := u.byMessage[msg]
		if !ok {
			place, ok = u.byUUID[msg.UUID]
		}
		if found = found || ok; !ok {
			place = stranger
		}
		places[i] = place
	}
	if u.passed = u.passed || found; u.passed && !u.replaced {
		return places, nil
	}
	if u.passed || len(messages) != len(u.keys) {
		return nil, errors.New("the Intercept changed both the number of jobs and their UUIDs, so their unique keys are unknown")
	}
	u.replaced = true
	for i := range places {
		places[i] = i
	}
	return places, nil
}

func (u *uniqueJobs) writer(st *store.Store, topic string, rows []store.Outgoing, places []int) writer {
	keys := make([]store.Unique, len(rows))
	for i, place := range places {
		if place != stranger {
			keys[i] = u.keys[place]
		}
	}
	return func(ctx context.Context, conn store.Conn, options store.AppendOptions) error {
		holders, err := st.AppendUnique(ctx, conn, topic, rows, keys, options)
		for i, holder := range holders {
			if places[i] != stranger {
				u.outcomes[places[i]] = Outcome{UUID: holder, Duplicate: holder != rows[i].UUID}
			}
		}
		return err
	}
}
