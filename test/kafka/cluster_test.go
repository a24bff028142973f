//go:build kafka

package kafka_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// One cluster serves all tests. Those that stop brokers are not parallel, and so run alone.
var (
	started      *localserver.Kafka
	startCluster = sync.OnceValue(func() error {
		config, err := secured()
		if err != nil {
			return err
		}
		started, err = localserver.StartKafka(config)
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

// The listeners besides PLAINTEXT, on which everything is allowed.
const (
	mutualTLS = "SSL"      // requires clientIdentity
	saslTLS   = "SASL_SSL" // requires a password
)

// The users that PLAIN knows. Only limitedUser is subject to ACLs.
const (
	trustedUser   = "trusted"
	limitedUser   = "limited"
	plainPassword = "hunter2-plain"
)

// These are set once the cluster has started.
var brokerIdentity, clientIdentity identity

func secured() (config localserver.KafkaConfig, err error) {
	if brokerIdentity, err = newIdentity("broker"); err != nil {
		return config, err
	}
	if clientIdentity, err = newIdentity(trustedUser); err != nil {
		return config, err
	}
	const login = "listener.name.sasl_ssl.%s.sasl.jaas.config=org.apache.kafka.common.security.%s required %s;"
	oneLine := strings.NewReplacer("\n", `\n`).Replace
	return localserver.KafkaConfig{Listeners: []string{mutualTLS, saslTLS}, Settings: []string{
		"ssl.keystore.type=PEM", "ssl.keystore.key=" + oneLine(brokerIdentity.key), "ssl.keystore.certificate.chain=" + oneLine(brokerIdentity.cert),
		"ssl.truststore.type=PEM", "ssl.truststore.certificates=" + oneLine(clientIdentity.cert),
		"listener.name.ssl.ssl.client.auth=required",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		fmt.Sprintf(login, "plain", "plain.PlainLoginModule", fmt.Sprintf("user_%s=%[3]q user_%[2]s=%[3]q", trustedUser, limitedUser, plainPassword)),
		fmt.Sprintf(login, "scram-sha-256", "scram.ScramLoginModule", ""),
		fmt.Sprintf(login, "scram-sha-512", "scram.ScramLoginModule", ""),
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS;User:" + trustedUser + ";User:CN=" + trustedUser,
	}}, nil
}

// identity is a self-signed certificate for 127.0.0.1 and its key, in PEM.
type identity struct{ cert, key string }

// newIdentity differs from forwardtest.NewCertificate in having a name, which Java insists on.
func newIdentity(name string) (identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return identity{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return identity{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return identity{
		cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, err
}

// buildCommand puts the outbox command among the cluster's files, to be deleted with them.
var buildCommand = sync.OnceValues(func() (string, error) {
	binary := filepath.Join(started.Dir, "outbox")
	build := exec.CommandContext(context.Background(), "go", "build", "-C", "../..", "-buildvcs=false", "-o", binary, "./cmd/outbox")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return binary, nil
})

// burstCommand runs "outbox forward --burst" with a config file, and returns its fullest log.
// KAFKA_BROKERS names the PLAINTEXT listeners.
func burstCommand(t *testing.T, db *testdb.DB, config string) string {
	t.Helper()
	brokers := realCluster(t).Addrs()
	binary, err := buildCommand()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, "forward", "--burst", "--config", tempFile(t, config), "--log-level", "debug")
	cmd.Env = []string{"DATABASE_URL=" + db.URL, "KAFKA_BROKERS=" + strings.Join(brokers, ",")}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
