package subscriber_test

import (
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// The suite sets no keys, so the keyed run derives one from the payload, which is how
// the suite's own order test groups its messages.
func payloadKey(_ string, msg *message.Message) string { return "k" + string(msg.Payload) }

func TestConformanceKeyed(t *testing.T) {
	testdb.Slow(t)
	runConformance(t, publisher.Config{Key: payloadKey}, subscriber.Config{})
}

func TestConformanceSerial(t *testing.T) {
	testdb.Slow(t)
	runConformance(t, publisher.Config{}, subscriber.Config{Serial: true})
}

func runConformance(t *testing.T, pubConfig publisher.Config, subConfig subscriber.Config) {
	t.Parallel()
	features := tests.Features{ConsumerGroups: true, GuaranteedOrder: true, Persistent: true}
	var db *testdb.DB
	if canRunReconnect() {
		db = testdb.Dedicated(t).Migrate()
		features.RestartServiceCommand = restartCommand(t, db)
	} else {
		db = testdb.New(t)
	}
	withGroup := constructor(db, pubConfig, subConfig)
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
		pub, sub := withGroup(t, "test")
		if strings.Contains(t.Name(), "/TestReconnect/") {
			sub = holdLastMessage(t, sub)
		}
		return pub, sub
	}, withGroup)
}

// Every subscriber sees the whole history only if each is its own group.
func TestConformanceNewSubscriberReceivesOldMessages(t *testing.T) {
	t.Parallel()
	withGroup := constructor(testdb.New(t), publisher.Config{}, subscriber.Config{})
	tests.TestNewSubscriberReceivesOldMessages(t,
		tests.TestContext{TestID: tests.NewTestID(), Features: tests.Features{Persistent: true, NewSubscriberReceivesOldMessages: true}},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return withGroup(t, watermill.NewUUID()) })
}

func constructor(db *testdb.DB, pubConfig publisher.Config, subConfig subscriber.Config) tests.ConsumerGroupPubSubConstructor {
	// The suite nacks one message up to 300 times, and expects each retry at once.
	subConfig.MaxAttempts, subConfig.Backoff, subConfig.PollInterval = -1, noWait, time.Second
	return func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		pub, err := publisher.New(db.Pool, pubConfig, nil)
		require.NoError(t, err)
		config := subConfig
		config.ConsumerGroup = group
		return pub, newSubscriber(t, db.Pool, config)
	}
}

// restartCommand runs this binary, which asks the test to restart its server. The suite
// may run two at once.
func restartCommand(t *testing.T, db *testdb.DB) []string {
	var one sync.Mutex
	control := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		one.Lock()
		defer one.Unlock()
		db.Server.Stop()
		assert.NoError(t, db.Server.Start())
		db.Pool.Reset()
	}))
	t.Cleanup(control.Close)
	return []string{os.Args[0], "restart", control.URL}
}

func init() {
	children["restart"] = func(args []string) {
		response, err := http.Get(args[0]) //nolint:noctx // the process does nothing else
		if err != nil {
			log.Fatal(err)
		}
		_ = response.Body.Close()
	}
}
