package main

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// startUI runs the command on a free loopback port until the test ends, and returns its URL.
func startUI(t *testing.T, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	stdout, writer := io.Pipe()
	root := newRoot()
	root.SetArgs(append([]string{"ui", "--database-url", testdb.New(t).URL, "--listen", "localhost:0"}, args...))
	root.SetOut(writer)
	root.SetErr(t.Output())
	code := make(chan int, 1)
	go func() {
		code <- execute(ctx, root)
		_ = writer.Close()
	}()
	t.Cleanup(func() {
		cancel()
		assert.Zero(t, testdb.Receive(t, code))
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "The dashboard is at "))
}

func uiStatus(t *testing.T, client *http.Client, url string, adjust func(*http.Request)) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	request.Close = true
	adjust(request)
	response, err := client.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func uiFile(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func TestUIWithoutAPasswordAnswersOnlyAsLoopback(t *testing.T) {
	t.Setenv(passwordVariable, "")
	url := startUI(t, "--read-only")
	require.Contains(t, url, "http://127.0.0.1:")
	for host, want := range map[string]int{
		"127.0.0.1:8080": http.StatusOK, "LocalHost": http.StatusOK, "[::1]:9000": http.StatusOK,
		"rebound.example:8080": http.StatusForbidden, "127.0.0.1.example": http.StatusForbidden, "localhost.example": http.StatusForbidden,
	} {
		assert.Equal(t, want, uiStatus(t, http.DefaultClient, url, func(r *http.Request) { r.Host = host }), host)
	}
	assert.Equal(t, http.StatusForbidden, uiStatus(t, http.DefaultClient, url+"pause?group=a", func(r *http.Request) { r.Method = http.MethodPost }))
}

func TestUIAsksForThePassword(t *testing.T) {
	t.Setenv(passwordVariable, "from: the environment")
	for password, url := range map[string]string{
		"from: the environment": startUI(t, "--user", "ops"),
		"sésame ":               startUI(t, "--user", "ops", "--password-file", uiFile(t, "\uFEFFsésame \r\n")),
	} {
		login := func(user, password string) int {
			return uiStatus(t, http.DefaultClient, url, func(r *http.Request) {
				r.Host = "behind.a.proxy.example"
				r.SetBasicAuth(user, password)
			})
		}
		assert.Equal(t, http.StatusOK, login("ops", password))
		assert.Equal(t, http.StatusUnauthorized, login("admin", password))
		assert.Equal(t, http.StatusUnauthorized, login("ops", password+"x"))
		assert.Equal(t, http.StatusUnauthorized, uiStatus(t, http.DefaultClient, url+"payload?id=1", func(*http.Request) {}))
	}
}

func TestUIRecordsWhoLoggedIn(t *testing.T) {
	t.Setenv(passwordVariable, "a password")
	db := testdb.New(t)
	db.Exec(`select outbox.publish('$job/default/mail', '{}')`)
	base := startUI(t, "--user", "ops", "--database-url", db.URL)
	send := func(method, address string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, base+address, nil)
		require.NoError(t, err)
		request.Close = true
		request.SetBasicAuth("ops", "a password")
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return html.UnescapeString(string(page))
	}
	form := regexp.MustCompile(`method="post" action="\./([^"]+)"`).FindStringSubmatch(send(http.MethodGet, "cancel?id=1"))
	require.NotNil(t, form)
	send(http.MethodPost, form[1])
	assert.Equal(t, "ops", testdb.Value[string](db, `select who from outbox.cancels`))
}

func TestUIServesHTTPS(t *testing.T) {
	t.Setenv(passwordVariable, "")
	donor := httptest.NewTLSServer(http.NotFoundHandler())
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	url := startUI(t,
		"--tls-cert", uiFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))),
		"--tls-key", uiFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))))
	require.Contains(t, url, "https://")
	assert.Equal(t, http.StatusOK, uiStatus(t, donor.Client(), url, func(*http.Request) {}))
}

// With no database named, the command cannot get as far as listening, whatever its checks do.
func TestUIRefusesToStart(t *testing.T) {
	t.Setenv("DATABASE_URL", "")
	t.Setenv(passwordVariable, "")
	for _, c := range []struct {
		want string
		args []string
	}{
		{"needs a password", []string{"--listen", ":8080"}},
		{"needs a password", []string{"--listen", "0.0.0.0:8080"}},
		{"needs a password", []string{"--listen", "[::]:8080"}},
		{"needs a password", []string{"--listen", "localhost.example:8080"}},
		{"no database", []string{"--listen", ":8080", "--password-file", uiFile(t, "hunter2")}},
		{"is not host:port", []string{"--listen", "8080"}},
		{"is empty", []string{"--password-file", uiFile(t, "\n")}},
		{"one line of UTF-8", []string{"--password-file", uiFile(t, "hunter2\nmore")}},
		{"one line of UTF-8", []string{"--password-file", uiFile(t, "\xff\xfeh\x00i\x00")}},
		{"over the limit of 1024", []string{"--password-file", uiFile(t, strings.Repeat("hunter2", 1000))}},
		{"--password-file: open", []string{"--password-file", filepath.Join(t.TempDir(), "absent")}},
		{"without a colon", []string{"--password-file", uiFile(t, "hunter2"), "--user", "a:b"}},
		{"without a colon", []string{"--password-file", uiFile(t, "x"), "--user", "admin:hunter2"}},
		{"--user ends in a line break", []string{"--password-file", uiFile(t, "x"), "--user", "admin\r"}},
		{"--password-file: open", []string{"--password-file", filepath.Join(t.TempDir(), "hunter2")}},
		{"was not filled in", []string{"--password-file", uiFile(t, "${hunter2}\n")}},
		{"was not filled in", []string{"--password-file", uiFile(t, "$UI_PASSWORD")}},
		{"invisible character", []string{"--password-file", uiFile(t, "hunter2\u200B")}},
		{"is in quotes", []string{"--password-file", uiFile(t, `"hunter2"`)}}, // logged, and then there is no database
		{"not their content", []string{"--tls-cert", "cert.pem", "--tls-key", "-----BEGIN PRIVATE KEY-----\nhunter2"}},
		{"missing [tls-key]", []string{"--tls-cert", "cert.pem"}},
	} {
		got := invoke(t, append([]string{"ui"}, c.args...)...)
		assert.Equal(t, exitUsage, got.code, c.args)
		assert.Contains(t, got.stderr, c.want, c.args)
		assert.NotContains(t, got.stderr, "hunter2")
	}
}

func TestUINeedsTheSchema(t *testing.T) {
	t.Parallel()
	got := invoke(t, "ui", "--listen", "127.0.0.1:0", "--database-url", testdb.Empty(t).URL)
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, `run "outbox migrate"`)
}
