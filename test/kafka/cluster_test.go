//go:build kafka

package kafka_test

import (
	"log"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// One cluster serves all tests. Those that stop brokers are not parallel, and so run alone.
var (
	started      *localserver.Kafka
	startCluster = sync.OnceValue(func() (err error) {
		started, err = localserver.StartKafka(localserver.KafkaConfig{})
		return err
	})
)

func init() {
	someBrokers = func(t *testing.T) []string { return realCluster(t).Addrs() }
	stopBrokers = func() {
		if started == nil {
			return
		}
		if err := started.Close(); err != nil {
			log.Print(err)
		}
	}
}

func realCluster(t *testing.T) *localserver.Kafka {
	t.Helper()
	require.NoError(t, startCluster())
	return started
}
