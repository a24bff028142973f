//go:build scale

package scale

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
)

// The log begins with a few superseded jobs. Of the rest, a third were discarded, a third succeeded
// after a failure, and a third at once. As many again were cancelled in a queue without a worker.
func (r *rig) fillOutcomes(n int) {
	r.fill("$job/mail/send", n, "'k' || n", "null")
	r.Exec(`select outbox.subscribe('jobs', '$job/mail/*', false, true, true)`)
	r.Exec(`update outbox.subscriptions set known_after = 0`)
	r.Exec(`
		insert into outbox.history (message_id, subscription_id, n, at, kind, error)
		select id, 1, n, now(), case when n = 1 then 'failed' when id <= 90 then 'superseded' when id % 3 = 1 then 'discarded' else 'succeeded' end,
		       case when n = 1 then 'Timeout of call ' || id end
		from outbox.messages, generate_series(1, 2) n where id % 3 > 0 order by id, n`)
	r.fill("$job/new/print", n, "''", "null")
	r.Exec(`insert into outbox.cancels (message_id, outcome, queue) select id, 'cancelled', '$job/new/*' from outbox.messages where id > $1`, n)
	r.Exec(`analyze`)
}

func TestASearchByOutcomeReadsLittleOfALongHistory(t *testing.T) {
	t.Parallel()
	filters := map[string]admin.Filter{
		"done":       {State: admin.Done},
		"succeeded":  {Outcome: admin.Succeeded},
		"discarded":  {Outcome: admin.Discarded, Group: "jobs"},
		"cancelled":  {Outcome: admin.Cancelled},
		"superseded": {Outcome: admin.Superseded},
		"error":      {Error: "timeout"},
		"key":        {Outcome: admin.Discarded, Key: "k100"},
		"group":      {Group: "jobs"},
		"pattern":    {Pattern: "$job/mail/*"},
		"topic":      {State: admin.Done, Topic: "*send"},
	}
	r := newRig(t)
	r.fillOutcomes(100_000)
	for name, filter := range filters {
		r.reset()
		list, err := r.admin.List(t.Context(), filter, admin.Page{})
		require.NoError(t, err)
		require.NotEmpty(t, list.Messages, name)
		assert.Less(t, r.cost(`"outbox"`).buffers, 6000, name)
	}
}
