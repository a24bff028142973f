package subscriber_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/subscriber"
)

// history checks each run against the promises of order, as it happens.
type history struct {
	t  *testing.T
	mu sync.Mutex

	running   map[string]bool
	succeeded map[string]int // by key
	left      int
	done      chan struct{}
}

func newHistory(t *testing.T, messages int) *history {
	return &history{t: t, running: map[string]bool{}, succeeded: map[string]int{}, left: messages, done: make(chan struct{})}
}

// begin takes a message whose payload is its number within its key, from 1.
func (h *history) begin(msg *message.Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := outbox.Key(msg)
	assert.False(h.t, h.running[key], "two messages of key %s run at once", key)
	assert.Equal(h.t, strconv.Itoa(h.succeeded[key]+1), string(msg.Payload), "key %s", key)
	h.running[key] = true
}

func (h *history) end(msg *message.Message, succeeded bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := outbox.Key(msg)
	h.running[key] = false
	if succeeded {
		h.succeeded[key]++
		if h.left--; h.left == 0 {
			close(h.done)
		}
	}
}

// await fails only if the messages stop coming, however slow the machine is.
func (h *history) await() {
	for before := -1; ; {
		select {
		case <-h.done:
			return
		case <-time.After(testdb.Patience / 2):
		}
		h.mu.Lock()
		left := h.left
		h.mu.Unlock()
		require.NotEqual(h.t, before, left, "messages are stuck")
		before = left
	}
}

// No lease is lost here, so each message must succeed exactly once.
func TestTenWorkersOnTenThousandMessagesWithFailures(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	const writers, keysEach, perKey = 4, 25, 100
	db := testdb.New(t)
	seen := newHistory(t, writers*keysEach*perKey)
	handle := func(msg *message.Message) (err error) {
		seen.begin(msg)
		fate := crc32.ChecksumIEEE(fmt.Append(nil, msg.UUID, attempt(msg))) % 100
		defer func() { seen.end(msg, fate >= 4) }()
		switch {
		case fate == 0:
			panic("injected")
		case fate < 4:
			return errors.New("injected")
		case fate < 8:
			time.Sleep(time.Millisecond)
		}
		return nil
	}
	var proxies []*testproxy.Proxy
	for range 10 {
		pool, proxy := throughProxy(t, db)
		proxies = append(proxies, proxy)
		sub := newSubscriber(t, pool, subscriber.Config{
			Concurrency: 4, Lease: 10 * time.Minute, PollInterval: time.Second,
			Backoff: func(n int) time.Duration { return time.Duration(n) * time.Millisecond },
		})
		testdb.RunRouter(t, func(r *message.Router) { r.AddConsumerHandler("h", "t", sub, handle) })
	}

	pub := newPublisher(t, db.Pool)
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(w)))
			for n := 1; n <= perKey; {
				var batch []*message.Message
				for _, key := range numbered(fmt.Sprint(w, "-"), keysEach) {
					msg := keyed(key, fmt.Sprint(key, "/", n))
					msg.Payload = []byte(strconv.Itoa(n))
					if random.IntN(200) == 0 {
						outbox.SetDelay(msg, 5*time.Millisecond)
					}
					batch = append(batch, msg)
				}
				rollBack := errors.New("roll back")
				err := pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
					if err := pub.InTx(tx).Publish("t", batch...); err != nil {
						return err
					}
					time.Sleep(time.Duration(random.IntN(5)) * time.Millisecond) // to be overtaken
					if random.IntN(10) == 0 {
						return rollBack
					}
					return nil
				})
				if !errors.Is(err, rollBack) && !assert.NoError(t, err) {
					return
				}
				if err == nil {
					n++
				}
				switch proxy := proxies[random.IntN(len(proxies))]; random.IntN(30) {
				case 0:
					proxy.CutAfterCommit()
				case 1:
					proxy.CutBeforeCommit()
				}
			}
		})
	}
	writing.Wait()
	seen.await()
	db.AwaitDrained()
	require.Empty(t, unfinished(db))
}
