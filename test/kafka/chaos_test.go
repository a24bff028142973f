//go:build kafka && unix

package kafka_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// forwarderProcess is "outbox forward".
type forwarderProcess struct {
	t       *testing.T
	dir     string
	db      *testdb.DB
	running *exec.Cmd
}

func newForwarderProcess(t *testing.T, db *testdb.DB, config string) *forwarderProcess {
	t.Helper()
	p := &forwarderProcess{t: t, dir: t.TempDir(), db: db}
	output, err := exec.CommandContext(t.Context(), "go", "build", "-C", "../..", "-buildvcs=false", "-o", p.dir, "./cmd/outbox").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, os.WriteFile(filepath.Join(p.dir, "outbox.yaml"), []byte(config), 0o600))
	p.start()
	t.Cleanup(p.kill)
	return p
}

func (p *forwarderProcess) start() {
	p.running = localserver.OwnCommand(p.dir, filepath.Join(p.dir, "outbox"), "forward", "--lease", "5s", "--concurrency", "256")
	p.running.Env = []string{"DATABASE_URL=" + p.db.URL}
	require.NoError(p.t, p.running.Start())
}

func (p *forwarderProcess) kill() {
	require.NoError(p.t, p.running.Process.Kill())
	_ = p.running.Wait() // it was killed
}

func TestEverythingArrivesInOrderThroughFailures(t *testing.T) {
	const keys, roundsEach = 1000, 20
	db, cluster := testdb.New(t), disturb(t)
	brokers, topic := newTopic(t, nil)
	process := newForwarderProcess(t, db, fmt.Sprintf(
		"destinations: {bus: {type: kafka, brokers: '%s', topic: %s}}\nroutes: [{match: '*', to: bus}]\nmax_attempts: 2", strings.Join(brokers, ","), topic))

	// Each fault strikes once its fifth of the messages has begun to arrive.
	rounds := 0
	during := func(name string, fault func()) {
		awaitPartitions(t, brokers, topic, inSync(3))
		before := stored(t, brokers, topic)
		db.Exec(`select outbox.publish('t', round::text, key => k::text)
			from (select round, k from generate_series($1::integer + 1, $1::integer + $2::integer) round, generate_series(1, $3::integer) k order by round, k) m`,
			rounds, roundsEach, keys)
		rounds += roundsEach
		awaitStored(t, brokers, topic, before+keys)
		t.Logf("%s, with %d of %d records stored", name, stored(t, brokers, topic), rounds*keys)
		fault()
	}

	during("a leader is killed", func() {
		partitions, err := describe(brokers[0], topic)
		require.NoError(t, err)
		leader := partitions[0].Leader
		cluster.Brokers[leader].Crash()
		awaitPartitions(t, []string{brokers[(leader+1)%3]}, topic, func(p *sarama.PartitionMetadata) bool { return p.Leader != leader })
		restart(t, cluster.Brokers[leader])
	})
	during("the forwarder is killed", func() {
		process.kill()
		process.start()
	})
	during("two brokers restart in turn", func() {
		for _, broker := range cluster.Brokers[:2] {
			awaitPartitions(t, brokers, topic, inSync(3))
			broker.Stop()
			restart(t, broker)
		}
	})
	during("the third restarts, and the forwarder is killed again", func() {
		cluster.Brokers[2].Stop()
		process.kill()
		process.start()
		restart(t, cluster.Brokers[2])
	})
	during("the in-sync set falls below its minimum", func() {
		cluster.Brokers[0].Stop()
		cluster.Brokers[1].Stop()
		awaitPartitions(t, brokers[2:], topic, inSync(1))
		rounds++ // one more, which is sure to meet too few replicas
		db.Exec(`select outbox.publish('t', $1::text, key => k::text) from generate_series(1, $2::integer) k`, fmt.Sprint(rounds), keys)
		forwardtest.AwaitError(db, keys/2, tooFewReplicas)
		restart(t, cluster.Brokers[:2]...)
	})

	for n := stored(t, brokers, topic); n < int64(keys*rounds); n += keys { // however long it takes, while it moves
		awaitStored(t, brokers, topic, n)
	}
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	t.Logf("%d messages arrived, with %d repeats", keys*rounds, requireKeyOrder(t, brokers, topic, keys, rounds))
}

func awaitStored(t *testing.T, brokers []string, topic string, want int64) {
	t.Helper()
	forwardtest.Retry(t, func() error {
		if n := stored(t, brokers, topic); n < want {
			time.Sleep(100 * time.Millisecond) // each look costs the brokers new connections
			return fmt.Errorf("%d records are stored, not %d", n, want)
		}
		return nil
	})
}

// stored counts a topic's records.
func stored(t *testing.T, brokers []string, topic string) (n int64) {
	t.Helper()
	forwardtest.Retry(t, func() error {
		settings := sarama.NewConfig()
		settings.Metadata.Full = false
		client, err := sarama.NewClient(brokers, settings)
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		n = 0
		for partition := range int32(partitions) {
			end, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
			if err != nil {
				return err
			}
			n += end
		}
		return nil
	})
	return n
}
