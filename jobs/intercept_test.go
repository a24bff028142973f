package jobs_test

import (
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

type intercept = func(next message.Publisher, topic string, messages ...*message.Message) error

// mapping passes on what change makes of each message.
func mapping(change func(*message.Message) *message.Message) intercept {
	return func(next message.Publisher, topic string, messages ...*message.Message) error {
		changed := make([]*message.Message, len(messages))
		for i, msg := range messages {
			changed[i] = change(msg)
		}
		return next.Publish(topic, changed...)
	}
}

func rebuilt(msg *message.Message) *message.Message {
	return message.NewMessage(watermill.NewUUID(), msg.Payload)
}

func oneByOne(change func(*message.Message) *message.Message) intercept {
	return func(next message.Publisher, topic string, messages ...*message.Message) (err error) {
		for _, msg := range messages {
			err = errors.Join(err, next.Publish(topic, change(msg)))
		}
		return err
	}
}

func (r *rig) intercepted(i intercept) *publisher.Publisher {
	pub, err := publisher.New(r.Pool, publisher.Config{Intercept: i}, nil)
	require.NoError(r.t, err)
	return pub
}

var twoKeys = []jobs.Item[string]{{Args: "a", Options: jobs.Options{UniqueKey: "a"}}, {Args: "b", Options: jobs.Options{UniqueKey: "b"}}}

func TestAnInterceptCannotLoseAUniqueKeyOrTheTransaction(t *testing.T) {
	t.Parallel()
	for name, i := range map[string]intercept{
		"copies":        mapping((*message.Message).Copy),
		"replacements":  mapping(rebuilt),
		"a new context": mapping(func(m *message.Message) *message.Message { m = m.Copy(); m.SetContext(t.Context()); return m }),
		"a new UUID":    oneByOne(func(m *message.Message) *message.Message { m.UUID += "-new"; return m }),
		"a context in place": func(next message.Publisher, topic string, messages ...*message.Message) error {
			messages[0].SetContext(t.Context())
			if _, ok := next.(*publisher.Publisher); !ok {
				return errors.New("next is of another type")
			}
			return next.Publish(topic, messages...)
		},
		"one at a time": oneByOne((*message.Message).Copy),
		"an audit too": func(next message.Publisher, topic string, messages ...*message.Message) error {
			return errors.Join(next.Publish("audit", messages...), next.Publish(topic, messages...))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			pub, tx := r.intercepted(i), r.Begin()
			_, err := writeJob.EnqueueBatch(outbox.WithTx(t.Context(), tx), pub, twoKeys)
			require.NoError(t, err)
			require.NoError(t, tx.Rollback(t.Context()))
			require.Zero(t, r.count("outbox.messages"))

			first, err := writeJob.EnqueueBatch(t.Context(), pub, twoKeys)
			require.NoError(t, err)
			again, err := writeJob.EnqueueBatch(t.Context(), pub, twoKeys)
			require.NoError(t, err)
			stored := testdb.Column[string](r.DB, `select uuid from outbox.messages where topic <> 'audit' order by id`)
			require.Len(t, stored, 2)
			assert.Equal(t, []jobs.Enqueued{{UUID: stored[0]}, {UUID: stored[1]}}, first)
			assert.Equal(t, []jobs.Enqueued{{UUID: stored[0], Duplicate: true}, {UUID: stored[1], Duplicate: true}}, again)
			assert.Equal(t, 2, r.count("outbox.unique_jobs"))
		})
	}
}

func TestJobsThatAnInterceptMakesUnrecognisableAreRefused(t *testing.T) {
	r := newRig(t)
	_, err := writeJob.EnqueueBatch(t.Context(), r.intercepted(oneByOne(rebuilt)), twoKeys)
	assert.ErrorContains(t, err, "their unique keys are unknown")
	assert.Zero(t, r.count("outbox.messages"))

	_, err = writeJob.Enqueue(t.Context(), r.intercepted(func(next message.Publisher, topic string, messages ...*message.Message) error {
		return errors.Join(next.Publish(topic, rebuilt(messages[0])), next.Publish(topic, messages...))
	}), "", unique)
	assert.ErrorContains(t, err, "their unique keys are unknown", "a job must not pass for a duplicate of its stand-in")
}
