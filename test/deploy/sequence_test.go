package deploy

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// While nextval writes WAL, the sequence's row briefly holds a value 32 ahead, which a plain
// SELECT can see. A cursor that took it would pass ids that nobody has yet.
func TestLastMessageIDNeverGoesBack(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	ctx, stop := context.WithCancel(t.Context())
	var taking sync.WaitGroup
	taking.Go(func() {
		for ctx.Err() == nil {
			_, err := db.Pool.Exec(t.Context(), `select max(nextval('outbox.messages_id_seq')) from generate_series(1, 50000)`)
			assert.NoError(t, err)
		}
	})
	db.Await(`select outbox.last_message_id() > 0`)
	setbacks := testdb.Value[int](db, `
		select count(*) filter (where id < before)
		from (select id, lag(id) over () as before from (select outbox.last_message_id() as id from generate_series(1, 100000)) reads) pairs`)
	stop()
	taking.Wait()
	assert.Zero(t, setbacks)
}
