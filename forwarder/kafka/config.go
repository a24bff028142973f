package kafka

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/xdg-go/scram"

	"github.com/watermill-outbox/outbox/forwarder/internal/guard"
	"github.com/watermill-outbox/outbox/internal/credential"
)

// Config tunes a Publisher. The zero value is valid: an idempotent producer that waits
// for all in-sync replicas, over plain TCP.
type Config struct {
	// TLS, if set, encrypts every connection. An empty one trusts the system's roots.
	TLS *tls.Config

	// SASL, if it has a Mechanism, authenticates every connection.
	SASL SASL

	// JavaPartitioning hashes keys with murmur2, so that they land where the Java client
	// and franz-go put them. By default they land where Sarama and watermill-kafka put
	// them. A change moves keys between partitions, and breaks their order once.
	JavaPartitioning bool

	// UUIDHeader names the header that carries a message's UUID. The default is
	// "_watermill_message_uuid", where watermill-kafka looks for it. Debezium's is "id".
	UUIDHeader string

	// Tombstones sends an empty payload as a null value, which deletes its key from a
	// compacted topic. By default it is an empty value.
	Tombstones bool

	// ExistingTopicsOnly never asks a broker to create a topic. By default one with
	// auto.create.topics.enable, which is Kafka's default, creates any that is missing.
	ExistingTopicsOnly bool

	// MaxMessageBytes is the largest record, key and headers included. A larger one is a
	// permanent error. The default is 1 MiB, as a broker's is.
	MaxMessageBytes int

	// Timeout limits each dial and each request. A send may make several requests, and is
	// never abandoned while one might still land. The default is 10s.
	Timeout time.Duration

	// Configure may change any other setting, such as compression or the protocol
	// version. It is called once, after the fields above have been applied. A panic in a
	// callback that it sets, such as a partitioner or a token provider, is logged and at
	// worst fails the send.
	Configure func(*sarama.Config)
}

// SASL holds the credentials for the brokers. One that ends in a line break, or is an
// unexpanded variable, is refused.
type SASL struct {
	// Mechanism is "PLAIN", "SCRAM-SHA-256" or "SCRAM-SHA-512". Set others in Config.Configure.
	Mechanism string
	Username  string
	Password  string
}

func (c Config) sarama(logger watermill.LoggerAdapter) (*sarama.Config, error) {
	if c.Timeout < 0 || c.MaxMessageBytes < 0 {
		return nil, fmt.Errorf("the Timeout (%s) and MaxMessageBytes (%d) may not be negative", c.Timeout, c.MaxMessageBytes)
	}
	timeout := cmp.Or(c.Timeout, 10*time.Second)
	s := sarama.NewConfig()
	s.ClientID = "watermill-outbox"
	s.Net.DialTimeout, s.Net.ReadTimeout, s.Net.WriteTimeout, s.Metadata.Timeout = timeout, timeout, timeout, timeout
	s.Net.TLS.Enable, s.Net.TLS.Config = c.TLS != nil, c.TLS
	s.Net.MaxOpenRequests = 1
	s.Metadata.Full, s.Metadata.AllowAutoTopicCreation = false, !c.ExistingTopicsOnly
	s.Metadata.Retry.Backoff = 100 * time.Millisecond
	// These tries fetch the producer's id. The default of 50 would make each probe of a
	// cluster that is down take five seconds.
	s.Producer.Transaction.Retry.Max = 1
	s.Producer.RequiredAcks, s.Producer.Idempotent = sarama.WaitForAll, true
	// A broker that waits for its replicas should say so before we give up on it.
	s.Producer.Timeout = max(timeout/2, time.Millisecond).Truncate(time.Millisecond)
	s.Producer.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, 1<<20)
	if c.JavaPartitioning {
		s.Producer.Partitioner = sarama.NewMurmur2Partitioner
	}
	if err := c.SASL.apply(s, credential.Checker{Logger: logger}); err != nil {
		return nil, err
	}
	if c.Configure != nil {
		c.Configure(s)
	}
	if !s.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil, fmt.Errorf("the Version %s is below 0.11, which records need for their headers", s.Version)
	}
	guardCallbacks(s, guard.Guard{Logger: logger})
	s.Producer.Return.Successes, s.Producer.Return.Errors = true, true
	return s, s.Validate()
}

func (a SASL) apply(s *sarama.Config, check credential.Checker) error {
	if a == (SASL{}) {
		return nil
	}
	sasl := &s.Net.SASL
	switch a.Mechanism {
	case sarama.SASLTypePlaintext:
	case sarama.SASLTypeSCRAMSHA256:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case sarama.SASLTypeSCRAMSHA512:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	default:
		return fmt.Errorf("SASL mechanism %q is not PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", a.Mechanism)
	}
	if a.Username == "" || a.Password == "" {
		return errors.New("SASL needs a username and a password")
	}
	if err := cmp.Or(check.Secret("the SASL username", a.Username), check.Secret("the SASL password", a.Password)); err != nil {
		return err
	}
	sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = true, sarama.SASLMechanism(a.Mechanism), a.Username, a.Password
	return nil
}

// scramClient is a [sarama.SCRAMClient].
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin takes the credentials as they are. Kafka does not apply SASLprep, and the errors
// of that step would quote the password.
func (c *scramClient) Begin(username, password, authzID string) error {
	client, err := c.hash.NewClientUnprepped(username, password, authzID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}
