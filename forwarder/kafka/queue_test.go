package kafka

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// partitionModel stores record batches by a broker's rules for an idempotent producer.
type partitionModel struct {
	epoch      int16
	last, next int32 // the sequence numbers of the latest batch, and of the one after it
	has        map[*sarama.Record]bool
}

func (p *partitionModel) store(t *testing.T, b *sarama.RecordBatch) {
	t.Helper()
	if b.ProducerEpoch > p.epoch {
		p.epoch, p.last, p.next = b.ProducerEpoch, -1, 0
	}
	if b.FirstSequence == p.last {
		return // taken for a repeat
	}
	require.Equal(t, p.next, b.FirstSequence)
	p.last, p.next = p.next, p.next+b.LastOffsetDelta+1
	for _, record := range b.Records {
		p.has[record] = true
	}
}

func TestARunIsStoredFromItsStartWhateverFails(t *testing.T) {
	t.Parallel()
	failures := []error{sarama.ErrRequestTimedOut, sarama.ErrMessageSizeTooLarge, sarama.ErrInvalidRecord}
	settings := sarama.NewConfig()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		q, as, partition := &queue{limit: 1000}, identity{}, &partitionModel{epoch: -1, has: map[*sarama.Record]bool{}}
		var runs []*run
		ended := 0
		for ended < 10 {
			for len(runs) < 10 && random.IntN(2) == 0 {
				r := &run{ctx: t.Context(), done: func() { ended++ }}
				for range 1 + random.IntN(8) {
					r.records = append(r.records, &record{size: 1 + random.IntN(400)})
				}
				runs, q.runs = append(runs, r), append(q.runs, r)
			}
			if !q.seal(as, settings) {
				continue
			}
			require.True(t, q.size <= q.limit || len(q.batch.Records) == 1)
			acked := random.IntN(4) > 0
			if acked || random.IntN(2) == 0 {
				partition.store(t, q.batch)
			}
			switch {
			case random.IntN(4) == 0: // the reply is lost, and the batch repeated
			case acked:
				q.succeed()
			default:
				as.epoch++
				q.fail(failures[random.IntN(len(failures))])
			}
			for _, r := range runs {
				missing := func(r *record) bool { return !partition.has[&r.Record] }
				if gap := slices.IndexFunc(r.records, missing); gap >= 0 {
					require.LessOrEqual(t, r.stored, gap, "seed %d: a record is reported, and not stored", seed)
					require.False(t, slices.ContainsFunc(r.records[gap:], func(r *record) bool { return !missing(r) }), "seed %d: a record has overtaken", seed)
				}
			}
		}
		for _, r := range runs {
			require.Equal(t, r.stored < len(r.records), r.err != nil, "seed %d", seed)
		}
	}
}

func TestWaitingRunsShareABatchUnlessCancelled(t *testing.T) {
	t.Parallel()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	q := &queue{limit: 1000, sequence: math.MaxInt32}
	var runs []*run
	for _, ctx := range []context.Context{t.Context(), cancelled, t.Context()} {
		runs = append(runs, &run{ctx: ctx, done: func() {}, records: []*record{{size: 1}}})
	}
	q.runs = slices.Clone(runs)
	require.True(t, q.seal(identity{}, sarama.NewConfig()))
	q.succeed()
	assert.Equal(t, []int{1, 0, 1}, []int{runs[0].stored, runs[1].stored, runs[2].stored})
	assert.ErrorIs(t, runs[1].err, context.Canceled)
	assert.EqualValues(t, 1, q.sequence, "sequence numbers wrap")
}
