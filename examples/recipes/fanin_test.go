package recipes

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type photo struct{ Album, Number int }

func TestFanIn(t *testing.T) {
	t.Parallel()
	db, ctx := testdb.New(t), t.Context()
	db.Exec(`create table albums (id integer primary key, photos_left integer not null); insert into albums values (7, 0)`)
	pub, err := publisher.New(db.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	var resized sync.Map
	zipped := make(chan int, 10)
	shrink := func(_ context.Context, p photo) error {
		if _, again := resized.LoadOrStore(p, true); !again && p.Number%5 == 0 {
			return errors.New("try again")
		}
		return nil
	}
	zip := jobs.Define("zip", func(_ context.Context, album int) error {
		zipped <- album
		return nil
	}, jobs.Config{})
	config := jobs.Config{Backoff: retrymw.Fixed(0)}

	resize := jobs.Define("resize", func(ctx context.Context, p photo) error {
		if err := shrink(ctx, p); err != nil {
			return err
		}
		tx, err := outbox.Tx(ctx)
		if err != nil {
			return err
		}
		var left int
		err = tx.QueryRow(ctx, `update albums set photos_left = photos_left - 1 where id = $1 returning photos_left`, p.Album).Scan(&left)
		if err == nil && left == 0 {
			_, err = zip.Enqueue(ctx, pub, p.Album, jobs.Options{}) // ctx carries the transaction
		}
		return err
	}, config)

	album, photos := 7, []jobs.Item[photo]{}
	for n := range 50 {
		photos = append(photos, jobs.Item[photo]{Args: photo{album, n}})
	}
	err = pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update albums set photos_left = $2 where id = $1`, album, len(photos)); err != nil {
			return err
		}
		_, err := resize.EnqueueBatch(ctx, pub.InTx(tx), photos)
		return err
	})
	require.NoError(t, err)

	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{resize, zip}, jobs.WorkerConfig{}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(ctx))
	assert.Equal(t, album, testdb.Receive(t, zipped))
	assert.Empty(t, zipped)
	assert.Zero(t, testdb.Value[int](db, `select photos_left from albums`))
}
