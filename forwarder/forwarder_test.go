package forwarder_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wmforwarder "github.com/ThreeDotsLabs/watermill/components/forwarder"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestRoutes(t *testing.T) {
	t.Parallel()
	db, orders, rest := testdb.New(t), &sink{}, &sink{}
	db.Exec(`select outbox.publish('order.created', 'one', key => 'k', uuid => 'id-1', metadata => '{"a": "é"}', max_attempts => 3, tenant => 'acme', priority => 1)`)
	publish(db, "debug.trace", "k", "ignored")
	publish(db, "stray", "k", "unroutable")
	publish(db, "order.paid", "k", "two")
	publish(db, "other.paid", "k", "three")
	db.Exec(`select outbox.publish('$job/mail/send', '')`)

	f := forwardtest.New(t, db, []forwarder.Route{
		{Match: "order.*", To: &forwarder.Destination{Name: "orders", Publisher: orders, Topic: "events:{topic}"}},
		{Match: "debug.*", Ignore: true},
		{Match: "*.*", To: &forwarder.Destination{Name: "rest", Publisher: rest, KeyMetadata: "partition_key"}},
	}, forwarder.Config{})
	testdb.RunRouter(t, func(r *message.Router) { require.NoError(t, f.AddTo(r)) })
	db.AwaitDrained()

	require.Equal(t, []string{"one", "two"}, orders.payloads())
	assert.Equal(t, []string{"events:order.created", "events:order.paid"}, orders.topics)
	assert.Equal(t, "id-1", orders.messages[0].UUID)
	assert.Equal(t, message.Metadata{"a": "é"}, orders.messages[0].Metadata)
	require.Equal(t, []string{"three"}, rest.payloads())
	assert.Equal(t, message.Metadata{"partition_key": "k"}, rest.messages[0].Metadata)
	assert.Equal(t, []string{`no route matches topic "stray": add one that forwards or ignores it, then requeue the message`}, forwardtest.DeadLetters(db))
}

func TestEditingRoutesNeitherLosesNorReplays(t *testing.T) {
	t.Parallel()
	db, first, down, second := testdb.New(t), &sink{}, &sink{rule: failing(errDown)}, &sink{}
	publishMany(db, "a", 20)
	publishMany(db, "b", 1500)
	stop := forwardtest.Run(t, db, []forwarder.Route{{Match: "a", To: to("first", first)}, {Match: "*", To: to("down", down)}}, forwarder.Config{})
	first.await(t, 20)
	forwardtest.AwaitError(db, 1400, "parked")
	stop()

	require.NoError(t, forwardtest.New(t, db, allTo(to("second", second)), forwarder.Config{}).Burst(t.Context()))
	assert.Len(t, second.topics, 1500)
	assert.NotContains(t, second.topics, "a")
}

func TestOrderOnRetry(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	s.rule = func(string, *message.Message) error {
		if n := s.called(); n <= 3 {
			return errDown
		}
		return nil
	}
	for _, payload := range []string{"1", "2", "3"} {
		publish(db, "t", "k", payload)
	}
	forwardtest.Run(t, db, allTo(to("s", s)), forwarder.Config{})
	assert.Equal(t, []string{"1", "2", "3"}, s.await(t, 3))
}

func TestHandlersFailAndCommitLikeAnyOther(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`create table seen (payload text)`)
	dedup, err := inboxmw.New(db.Pool, inboxmw.Config{})
	require.NoError(t, err)
	publish(db, "t", "a", "good")
	publish(db, "t", "b", "bad")

	var runs, dead atomic.Int32
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{
		Middleware: []message.HandlerMiddleware{dedup},
		Handler: func(msg *message.Message) error {
			tx, err := outbox.Tx(msg.Context())
			if err == nil {
				_, err = tx.Exec(msg.Context(), `insert into seen values ($1)`, string(msg.Payload))
			}
			if err == nil && string(msg.Payload) == "bad" {
				err = errors.New("no such order")
			}
			return err
		},
	}), forwarder.Config{
		Retry: retrymw.Config{MaxAttempts: 3, Hooks: retrymw.Hooks{Dead: func(retrymw.Event) { dead.Add(1) }}},
		Middleware: []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) { runs.Add(1); return h(msg) }
		}},
	})
	db.AwaitDrained()
	assert.Equal(t, []string{"good"}, testdb.Column[string](db, `select payload from seen`))
	assert.Equal(t, []string{"no such order"}, forwardtest.DeadLetters(db))
	assert.EqualValues(t, 4, runs.Load())
	assert.EqualValues(t, 1, dead.Load())
}

// decorated publishes what its function makes of each message.
type decorated struct {
	message.Publisher
	change func(*message.Message) *message.Message
}

func (d decorated) Publish(topic string, messages ...*message.Message) error {
	return d.Publisher.Publish(topic, d.change(messages[0]))
}

func TestAnotherOutboxKeepsTheKeyTenantAndPriority(t *testing.T) {
	t.Parallel()
	other := testdb.New(t)
	pub, err := publisher.New(other.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	transformed, err := message.MessageTransformPublisherDecorator(func(*message.Message) {})(pub)
	require.NoError(t, err)
	copying, err := publisher.New(other.Pool, publisher.Config{Intercept: func(next message.Publisher, topic string, m ...*message.Message) error {
		return next.Publish(topic, m[0].Copy())
	}}, nil)
	require.NoError(t, err)

	from := testdb.New(t)
	var routes []forwarder.Route
	for name, d := range map[string]forwarder.Destination{
		"bare":        {Publisher: pub},
		"transformed": {Publisher: transformed},
		"intercepted": {Publisher: copying},
		"copied":      {Publisher: decorated{pub, (*message.Message).CopyWithContext}},
		"enveloped":   {Publisher: wmforwarder.NewPublisher(pub, wmforwarder.PublisherConfig{})},
		"unrelated": {Publisher: decorated{pub, func(m *message.Message) *message.Message {
			return message.NewMessageWithContext(m.Context(), "audit", []byte("audit"))
		}}},
		"no context": {Publisher: decorated{pub, (*message.Message).Copy}, KeyMetadata: "_outbox_key"},
	} {
		d.Name = name
		routes = append(routes, forwarder.Route{Match: name, To: &d})
		from.Exec(`select outbox.publish($1, '', key => $1, tenant => $1, priority => 2)`, name)
	}
	require.NoError(t, forwardtest.New(t, from, routes, forwarder.Config{}).Burst(t.Context()))
	assert.Equal(t, []string{"", "bare", "copied", "enveloped", "intercepted", "no context", "transformed"},
		testdb.Column[string](other, `select key from outbox.messages order by key`))
	assert.Equal(t, []string{"bare 2", "copied 2", "enveloped 2", "intercepted 2", "transformed 2"}, testdb.Column[string](other, `
		select concat_ws(' ', metadata ->> '_outbox_tenant', metadata ->> '_outbox_priority') from outbox.messages where metadata is not null order by key`))
}

func TestALateSendIsNotOvertaken(t *testing.T) {
	t.Parallel()
	db, s, release, heldBack := testdb.New(t), &sink{}, make(chan struct{}), make(chan struct{}, 1)
	s.rule = func(string, *message.Message) error {
		if s.called() == 1 {
			<-release // as a publisher does that ignores its context
		}
		return nil
	}
	publish(db, "t", "k", "1")
	publish(db, "t", "k", "2")
	forwardtest.Run(t, db, allTo(to("s", s)), forwarder.Config{
		Subscriber: subscriber.Config{HandlerTimeout: 300 * time.Millisecond, Backoff: retrymw.Fixed(0)},
		Retry: retrymw.Config{Hooks: retrymw.Hooks{Failed: func(e retrymw.Event) {
			if strings.Contains(e.Err.Error(), "has not returned") && len(heldBack) == 0 {
				heldBack <- struct{}{}
			}
		}}},
	})
	testdb.Receive(t, heldBack)
	close(release)
	assert.Equal(t, []string{"1", "1", "2"}, s.await(t, 3))
}

func TestBurst(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	publishMany(db, "t", 50)
	db.Exec(`select outbox.publish('t', 'later', delay => '1 hour')`)
	publishMany(db, "down", 50)
	// Each send adds a message, so the outbox is never empty.
	s.rule = func(_ string, msg *message.Message) error {
		_, err := db.Pool.Exec(msg.Context(), `select outbox.publish('more', 'more')`)
		return err
	}
	routes := []forwarder.Route{{Match: "down", To: to("down", &sink{rule: failing(errDown)})}, {Match: "*", To: to("s", s)}}
	config := forwarder.Config{ProbeInterval: 5 * time.Second, Subscriber: subscriber.Config{Concurrency: 1}}
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	defer cancel()

	f := forwardtest.New(t, db, routes, config)
	require.NoError(t, f.Burst(ctx))
	assert.Equal(t, 50, strings.Count(strings.Join(s.topics, " "), "t"))
	assert.ErrorContains(t, f.Run(ctx), "runs only once")

	db.Exec(`update outbox.subscriptions set paused = true`)
	publish(db, "t", "", "")
	assert.ErrorContains(t, forwardtest.New(t, db, routes, config).Burst(ctx), "paused")
}

func TestRunNamesAMissingSchema(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, forwardtest.New(t, testdb.Empty(t), allTo(to("s", &sink{})), forwarder.Config{}).Run(t.Context()), "outbox migrate")
}

func TestTwoForwardersOfOneGroupCannotShareARouter(t *testing.T) {
	t.Parallel()
	db, routes, router := testdb.New(t), allTo(to("s", &sink{})), message.NewDefaultRouter(nil)
	require.NoError(t, forwardtest.New(t, db, routes, forwarder.Config{}).AddTo(router))
	assert.ErrorContains(t, forwardtest.New(t, db, routes, forwarder.Config{}).AddTo(router), "another ConsumerGroup")
}

func TestBadRoutes(t *testing.T) {
	t.Parallel()
	pool, s := testdb.Empty(t).Pool, &sink{}
	for want, routes := range map[string][]forwarder.Route{
		"there are no routes":             nil,
		`route 1 (""): its Match`:         {{Ignore: true}},
		"set either To or Ignore":         {{Match: "*"}},
		"jobs cannot be forwarded":        {{Match: "$job/*", Ignore: true}},
		"has no Name":                     allTo(to("", s)),
		"set either Publisher or Handler": allTo(&forwarder.Destination{Name: "d"}),
		"the only placeholder":            allTo(&forwarder.Destination{Name: "d", Publisher: s, Topic: "events:{name}"}),
		`two destinations are named "d"`:  {{Match: "a", To: to("d", s)}, {Match: "b", To: to("d", s)}},
	} {
		_, err := forwarder.New(pool, routes, forwarder.Config{}, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestNoBrokerOrTelemetryIsCompiledIn(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./webhook").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "watermill/message")
	assert.NotRegexp(t, "sarama|kafka|redis|opentelemetry|prometheus", string(deps))
}
