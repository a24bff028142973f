package forwardtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// Retry calls start until it succeeds. While a server is stopped, its port can serve for a
// moment as the local end of some connection.
func Retry(t *testing.T, start func() error) {
	t.Helper()
	for deadline := time.Now().Add(testdb.Patience); ; time.Sleep(20 * time.Millisecond) {
		err := start()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(deadline), "%v", err)
	}
}

// StartRedis starts a Redis server, until the test ends.
func StartRedis(t *testing.T, args ...string) *localserver.Redis {
	t.Helper()
	server, err := localserver.StartRedis(args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return server
}

// Certificate is self-signed, for 127.0.0.1.
type Certificate struct {
	CertPEM, KeyPEM []byte
	// Server presents it, and Client trusts it.
	Server, Client *tls.Config
}

// NewCertificate makes a Certificate.
func NewCertificate(t *testing.T) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	c := Certificate{
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		Server:  &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}},
		Client:  &tls.Config{RootCAs: x509.NewCertPool()},
	}
	c.Client.RootCAs.AppendCertsFromPEM(c.CertPEM)
	return c
}
