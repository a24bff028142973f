//go:build kafka

package kafka_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// securedMessages is more than it takes for a destination to count as down.
const securedMessages = 8

// refusedThenAdmitted forwards with a destination's wrong settings, which must fail for the
// reason and cost nothing, and then with its right ones. It returns all logs and stored errors.
func refusedThenAdmitted(t *testing.T, listener, wrong, reason, right string) string {
	t.Helper()
	db, brokers, topic := testdb.New(t), realCluster(t).Addrs(), topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1})
	db.Exec(`select outbox.publish($1, '', key => i::text) from generate_series(1, $2) i`, topic, securedMessages)
	burst := func(settings string) string {
		return burstCommand(t, db, fmt.Sprintf("destinations: {bus: {type: kafka, brokers: %q, %s}}\nroutes: [{match: '*', to: bus}]\nmax_attempts: 1",
			strings.Join(realCluster(t).ListenerAddrs(listener), ","), settings))
	}

	said := burst(wrong)
	stored := testdb.Column[string](db, `select last_error from outbox.deliveries where state = 'due' and attempts = 0`)
	require.Len(t, stored, securedMessages, said)
	assert.Regexp(t, reason, strings.Join(stored, "\n"))
	assert.Contains(t, said, "The destination is down")

	// A burst leaves messages that are not due yet.
	forwardtest.Retry(t, func() error {
		said += burst(right)
		if left := testdb.Value[int](db, `select count(*) from outbox.deliveries`); left > 0 {
			return fmt.Errorf("%d messages are left:\n%s", left, said)
		}
		return nil
	})
	assert.Len(t, read(t, brokers, topic, securedMessages), securedMessages)
	return said + strings.Join(stored, "\n")
}

func TestRealTLS(t *testing.T) {
	t.Parallel()
	realCluster(t)
	settings := func(trusted, own identity) string {
		if own == (identity{}) {
			return fmt.Sprintf("tls: {ca_file: %q}", tempFile(t, trusted.cert))
		}
		return fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}", tempFile(t, trusted.cert), tempFile(t, own.cert), tempFile(t, own.key))
	}
	stranger, err := newIdentity(trustedUser)
	require.NoError(t, err)
	// In TLS 1.3 the client finishes first, so it may see the connection close before the broker's alert.
	const turnedAway = `remote error: tls|broken pipe|connection reset|EOF`
	for name, c := range map[string]struct{ wrong, reason string }{
		"an untrusted server":             {settings(stranger, clientIdentity), "certificate signed by unknown authority"},
		"no client certificate":           {settings(brokerIdentity, identity{}), turnedAway},
		"an untrusted client certificate": {settings(brokerIdentity, stranger), turnedAway},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refusedThenAdmitted(t, mutualTLS, c.wrong, c.reason, settings(brokerIdentity, clientIdentity))
		})
	}
}

func TestRealSASL(t *testing.T) {
	t.Parallel()
	// SASLprep, which Kafka does not apply, would change the ligature.
	const scramPassword = "hunter2-ﬁ,=é"
	passwords := map[string]string{"PLAIN": plainPassword}
	admin := newAdmin(t, realCluster(t).Addrs())
	for _, mechanism := range []sarama.ScramMechanismType{sarama.SCRAM_MECHANISM_SHA_256, sarama.SCRAM_MECHANISM_SHA_512} {
		password := scramPassword + mechanism.String()
		passwords[mechanism.String()] = password
		results, err := admin.UpsertUserScramCredentials([]sarama.AlterUserScramCredentialsUpsert{
			{Name: trustedUser, Mechanism: mechanism, Iterations: 4096, Salt: []byte(rand.Text()), Password: []byte(password)},
		})
		require.NoError(t, err)
		require.Equal(t, sarama.ErrNoError, results[0].ErrorCode)
	}

	for mechanism, password := range passwords {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			settings := func(password string) string {
				return fmt.Sprintf("tls: {ca_file: %q}, sasl: {mechanism: %s, username: %s, password: %q}", tempFile(t, brokerIdentity.cert), mechanism, trustedUser, password)
			}
			said := refusedThenAdmitted(t, saslTLS, settings("hunter3"), "SASL Authentication failed", settings(password))
			assert.NotContains(t, said, "hunter")
		})
	}
}

func TestAForbiddenTopicParksAloneUntilItIsGranted(t *testing.T) {
	t.Parallel()
	// Without Describe the look-up of the topic is refused. With it, the write is.
	for name, mayDescribe := range map[string]bool{"without Write": true, "without Describe": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			brokers, open := newTopic(t, nil)
			_, forbidden := newTopic(t, nil)
			allow(t, open, sarama.AclOperationWrite)
			if mayDescribe {
				allow(t, forbidden, sarama.AclOperationDescribe)
			}
			config := kafka.Config{TLS: &tls.Config{RootCAs: x509.NewCertPool()}, SASL: kafka.SASL{Mechanism: "PLAIN", Username: limitedUser, Password: plainPassword}}
			require.True(t, config.TLS.RootCAs.AppendCertsFromPEM([]byte(brokerIdentity.cert)))
			p := newPublisher(t, realCluster(t).ListenerAddrs(saslTLS), config)
			require.ErrorIs(t, p.Publish(forbidden, message.NewMessage("id", nil)), sarama.ErrTopicAuthorizationFailed)

			const keys, rounds = 10, 3
			publish := func(topic string, round int) {
				db.Exec(`select outbox.publish($1, $2::text, key => $1 || i) from generate_series(1, $3) i`, topic, fmt.Sprint(round), keys)
			}
			forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: p}), forwarder.Config{Retry: noRetries(t)})
			for round := range rounds {
				publish(forbidden, round)
				forwardtest.AwaitError(db, keys-1, fmt.Sprintf("accepts topic %q", forbidden)) // one may be the probe
				publish(open, round)
				assert.Len(t, read(t, brokers, open, keys*(round+1)), keys*(round+1))
			}
			assert.Zero(t, testdb.Value[int](db, `select count(*) from outbox.deliveries
				where state = 'dead' or attempts > 0 or strpos(last_error, 'recovers') > 0 or (starts_with(lane, $1) and last_error is not null)`, open))

			allow(t, forbidden, sarama.AclOperationWrite)
			db.AwaitDrained()
			require.Empty(t, forwardtest.DeadLetters(db))
			arrived := map[string]string{}
			for _, record := range read(t, brokers, forbidden, keys*rounds) {
				arrived[string(record.Key)] += string(record.Value)
			}
			assert.Len(t, arrived, keys)
			for key, order := range arrived {
				assert.Equal(t, "012", order, key)
			}
		})
	}
}

// allow grants limitedUser an operation on a topic, and returns once every broker knows.
func allow(t *testing.T, topic string, operation sarama.AclOperation) {
	t.Helper()
	brokers := realCluster(t).Addrs()
	require.NoError(t, newAdmin(t, brokers).CreateACLs([]*sarama.ResourceAcls{{
		Resource: sarama.Resource{ResourceType: sarama.AclResourceTopic, ResourceName: topic, ResourcePatternType: sarama.AclPatternLiteral},
		Acls:     []*sarama.Acl{{Principal: "User:" + limitedUser, Host: "*", Operation: operation, PermissionType: sarama.AclPermissionAllow}},
	}}))
	for _, address := range brokers {
		broker := sarama.NewBroker(address)
		require.NoError(t, broker.Open(nil))
		forwardtest.Retry(t, func() error {
			reply, err := broker.DescribeAcls(&sarama.DescribeAclsRequest{Version: 1, AclFilter: sarama.AclFilter{
				ResourceType: sarama.AclResourceTopic, ResourceName: &topic, ResourcePatternTypeFilter: sarama.AclPatternLiteral,
				Operation: operation, PermissionType: sarama.AclPermissionAllow,
			}})
			if err == nil && len(reply.ResourceAcls) == 0 {
				return fmt.Errorf("broker %s does not have the ACL", address)
			}
			return err
		})
		require.NoError(t, broker.Close())
	}
}
