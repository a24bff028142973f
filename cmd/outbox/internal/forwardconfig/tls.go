package forwardconfig

import (
	"crypto/tls"
	"crypto/x509"

	"go.yaml.in/yaml/v3"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// tls reads the entry of that name: true, false, or a mapping.
func (m *mapping) tls() *tls.Config {
	if node := m.p.visit(m.get("tls")); node == nil || node.Kind == yaml.ScalarNode {
		if m.flag("tls") {
			return &tls.Config{}
		}
		return nil
	}
	t := m.mapping("tls")
	defer t.end()
	config := &tls.Config{ServerName: t.text("server_name")}
	if roots := t.file("ca_file"); roots != nil {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(roots) {
			t.fail("ca_file", "ca_file holds no PEM certificate")
		}
	}
	if cert, key := t.file("cert_file"), t.file("key_file"); t.has("cert_file") != t.has("key_file") {
		t.require("cert_file", "key_file")
	} else if cert != nil && key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			t.fail("cert_file", "cert_file and key_file are not a PEM key pair: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

func (m *mapping) file(key string) []byte {
	path := m.text(key)
	if credential.IsPEM(path) {
		m.fail(key, "%s must be the path of a file, not its content", key)
		return nil
	}
	if path == "" {
		return nil
	}
	content, err := m.p.readFile(path)
	if err != nil {
		m.fail(key, "%s: %v", key, err)
		return nil
	}
	return content
}
