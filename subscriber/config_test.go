package subscriber_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestNewRefusesBadConfig(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t).Pool
	for want, config := range map[string]subscriber.Config{
		"Lease 10ms is below the minimum of 100ms":          {Lease: 10 * time.Millisecond},
		"Concurrency -1 is below the minimum of 1":          {Concurrency: -1},
		"Concurrency 100001 is above the maximum of 100000": {Concurrency: 100_001},
		"Prefetch -1 is below":                              {Prefetch: -1},
		"Prefetch 100001 is above":                          {Prefetch: 100_001},
		"PrefetchBytes -1 is below":                         {PrefetchBytes: -1},
		"MaxRepeats -1 is below":                            {MaxRepeats: -1},
		"HandlerTimeout -1s is below":                       {HandlerTimeout: -time.Second},
		"ShutdownGrace -1s is below":                        {ShutdownGrace: -time.Second},
		"PollInterval 5ns is below the minimum of 1ms":      {PollInterval: 5},
		"ConsumerGroup has 256 bytes":                       {ConsumerGroup: strings.Repeat("g", 256)},
		"ConsumerGroup contains a NUL":                      {ConsumerGroup: "a\x00"},
		`schema name "a.b"`:                                 {Schema: "a.b"},
	} {
		_, err := subscriber.New(pool, config, nil)
		require.ErrorContains(t, err, want)
	}
	_, err := subscriber.New(nil, subscriber.Config{}, nil)
	require.ErrorContains(t, err, "the pool is nil")
}

func TestSubscribeRefusesBadTopics(t *testing.T) {
	t.Parallel()
	sub := newSubscriber(t, testdb.New(t).Pool, subscriber.Config{})
	for topic, want := range map[string]string{"": "empty", strings.Repeat("t", 256): "256 bytes", "\x00": "NUL", "\xff": "UTF-8"} {
		_, err := sub.Subscribe(t.Context(), topic)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, sub.SubscribeInitialize(topic), want)
	}
}

func TestSubscribeWithoutTheSchemaSaysWhatToRun(t *testing.T) {
	t.Parallel()
	_, err := newSubscriber(t, testdb.Empty(t).Pool, subscriber.Config{}).Subscribe(t.Context(), "t")
	require.ErrorContains(t, err, "schema.Migrate")
}

func TestSubscriptionRefusesOtherModes(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	require.NoError(t, newSubscriber(t, db.Pool, subscriber.Config{}).SubscribeInitialize("t"))
	for _, config := range []subscriber.Config{{Serial: true}, {SkipDead: true}} {
		_, err := newSubscriber(t, db.Pool, config).Subscribe(t.Context(), "t")
		require.ErrorContains(t, err, "has Serial=false and SkipDead=false")
		require.ErrorContains(t, err, "change it with")
	}
}
