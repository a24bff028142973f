// Package kafkatest gives tests an imitation of Kafka.
package kafkatest

import (
	"context"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// Cluster is a kfake cluster whose records survive Stop.
type Cluster struct {
	*kfake.Cluster // nil while it is stopped
	Brokers        []string

	t    *testing.T
	opts []kfake.Opt
}

// Start starts a cluster on loopback, until the test ends.
func Start(t *testing.T, opts ...kfake.Opt) *Cluster {
	t.Helper()
	k := &Cluster{t: t, opts: append(opts, kfake.DataDir(t.TempDir()))}
	k.Start()
	t.Cleanup(k.Stop)
	k.Brokers = k.ListenAddrs()
	ports := make([]int, len(k.Brokers))
	for i, broker := range k.Brokers {
		_, port, _ := net.SplitHostPort(broker)
		ports[i], _ = strconv.Atoi(port)
	}
	k.opts = append(k.opts, kfake.Ports(ports...))
	return k
}

// Start starts a stopped cluster on the same ports.
func (k *Cluster) Start() {
	k.t.Helper()
	forwardtest.Retry(k.t, func() (err error) {
		k.Cluster, err = kfake.NewCluster(k.opts...)
		return err
	})
}

// Stop closes the cluster and its connections.
func (k *Cluster) Stop() {
	if k.Cluster != nil {
		k.Close()
		k.Cluster = nil
	}
}

// Read reads a topic from its start with franz-go, until more returns false.
func Read(t *testing.T, brokers []string, topic string, more func(*kgo.Record) bool) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics())
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	defer cancel()
	for {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, record := range fetches.Records() {
			if !more(record) {
				return
			}
		}
	}
}
