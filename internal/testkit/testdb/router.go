package testdb

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// RunRouter runs a Router, with the handlers that setup adds, until the test ends.
func RunRouter(t testing.TB, setup func(*message.Router)) *message.Router {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	setup(router)
	done := make(chan error, 1)
	go func() { done <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-done:
		require.FailNow(t, "the router did not start", "%v", err)
	}
	t.Cleanup(func() {
		assert.NoError(t, router.Close())
		assert.NoError(t, <-done)
	})
	return router
}
