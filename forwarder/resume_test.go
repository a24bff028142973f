package forwarder_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestATopicIsProbedWhileABacklogFillsEverySlot(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var mended atomic.Bool
	var paid atomic.Int64
	slow := &sink{rule: func(topic string, msg *message.Message) error {
		time.Sleep(time.Duration(50+int(msg.UUID[0])%50) * time.Millisecond)
		if topic == "pay" && !mended.Load() {
			return &forwarding.OutageError{Err: errDown, TopicOnly: true}
		} else if topic == "pay" {
			paid.Add(1)
		}
		return nil
	}}
	publishMany(db, "pay", 20)
	forwardtest.Run(t, db, []forwarder.Route{{Match: "other", To: to("other", &sink{})}, {Match: "*", To: to("slow", slow)}},
		forwarder.Config{Subscriber: subscriber.Config{Concurrency: 8}})
	forwardtest.AwaitError(db, 19, "accepts topic")
	db.Exec(`select outbox.publish('bulk', '') from generate_series(1, 8000)`)
	slow.await(t, 50)
	mended.Store(true)
	eventually(t, func() bool { return paid.Load() == 20 })
}

func TestABacklogResumesOnceItsKeysBelongToAnotherPartition(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var partition atomic.Int32
	s := &sink{rule: func(topic string, msg *message.Message) error {
		if p := (forwarding.Partition{Topic: topic, ID: partition.Load()}); !forwarding.Enter(msg.Context(), p) || p.ID == 0 {
			return &forwarding.OutageError{Err: errDown, TopicOnly: true, Partition: &p}
		}
		return nil
	}}
	publishMany(db, "t", 300)
	forwardtest.Run(t, db, allTo(to("s", s)), forwarder.Config{})
	forwardtest.AwaitError(db, 299, "accepts partition 0")
	partition.Store(1)
	s.await(t, 300)
}

func TestABurstSendsWhatAnotherProcessParksMeanwhile(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publishMany(db, "t", 1)
	db.Exec(`select outbox.publish('t', 'parked', delay => '20 min')`)
	s := &sink{}
	s.rule = func(string, *message.Message) error {
		db.Await(`select exists (select from outbox.deliveries where message_id = 2)`)
		db.Exec(`update outbox.deliveries set waits_for = 'parked until destination "s" accepts partition 7 of topic "t"' where message_id = 2`)
		return nil
	}
	require.NoError(t, forwardtest.New(t, db, allTo(to("s", s)), forwarder.Config{}).Burst(t.Context()))
	assert.Equal(t, []string{"1", "parked"}, s.payloads())
}
