package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/examples/internal/exampletest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// This file is not part of the guide. It gives the guide's test a database, and follows the guide's steps.
func TestMain(m *testing.M) {
	exampletest.UseEmptyDatabase()
	testdb.Main(m)
}

func TestTheGuideShowsTheWholeOfEachFile(t *testing.T) {
	guide, err := os.ReadFile("../../docs/getting-started.md")
	require.NoError(t, err)
	for _, name := range []string{"shop.go", "main.go", "shop_test.go"} {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.Contains(t, string(guide), string(source)+"```", name)
	}
}

func TestTheServiceDoesWhatTheGuideSays(t *testing.T) {
	db := testdb.Empty(t)
	db.Exec(tables)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		serve(ctx, db.Pool, listener)
	}()
	call := func(method, path string) string {
		request, err := http.NewRequestWithContext(ctx, method, "http://"+listener.Addr().String()+path, nil)
		require.NoError(t, err)
		reply, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer func() { _ = reply.Body.Close() }()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return string(body)
	}

	assert.Empty(t, call(http.MethodPost, "/orders?id=1&email=ada@example.com"))
	assert.Contains(t, call(http.MethodPost, "/orders?id=1&email=ada@example.com"), "duplicate key")
	assert.Empty(t, call(http.MethodPost, "/orders?id=2&email=nobody"))
	db.Await(`select count(*) = 2 from outbox.subscriptions`)
	db.AwaitDrained()
	assert.Equal(t, []int{10, 10}, testdb.Column[int](db, `select balance from points`))
	assert.Contains(t, call(http.MethodGet, "/outbox/messages?state=dead"), "is not an email address")
	stop()
	testdb.AwaitClosed(t, ended)
}
