package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/examples/internal/demo"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestTheDemoPassesItsChecks(t *testing.T) {
	var screen bytes.Buffer
	err := demo.Run(t.Context(), "endpoints", testdb.Empty(t).URL, log.New(&screen, "", 0), play)
	require.NoError(t, err, screen.String())
	assert.Equal(t, 5, strings.Count(screen.String(), "\nok  "))
}

func TestACustomersCheckCatchesWhatIsWrong(t *testing.T) {
	c := newCustomer("c", healthy, log.New(io.Discard, "", 0))
	defer c.server.Close()
	c.secret, c.accepted["inv-1"] = endpoints.NewSecret(), []string{"paid", "sent"}
	require.NoError(t, c.check([]string{"inv-1"}, "paid", "sent"))
	require.Error(t, c.check([]string{"inv-1"}, "sent", "paid"), "out of order")

	status, _ := c.take(http.Header{}, []byte(`{"payload":{}}`))
	assert.Equal(t, http.StatusUnauthorized, status)
	require.ErrorContains(t, c.check([]string{"inv-1"}, "paid", "sent"), "wrong request")
}
