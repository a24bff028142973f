package hub

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestAGuestWakesOneSubscriptionWithoutANotification(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	st, err := store.New("")
	require.NoError(t, err)
	join := func(id int32) *Member {
		m, err := Join(db.Pool, Interest{Store: st, Subscription: &store.Subscription{ID: id}, Logger: watermill.NopLogger{}})
		require.NoError(t, err)
		return m
	}
	woken, left, other := join(1), join(1), join(2)
	defer woken.Leave()
	defer other.Leave()
	left.Leave()
	guest, err := Visit(db.Pool, watermill.NopLogger{})
	require.NoError(t, err)
	defer guest.Leave()

	guest.Wake(st, 1)
	assert.Len(t, woken.Wake(), 1)
	assert.Empty(t, left.Wake())
	assert.Empty(t, other.Wake())
}
