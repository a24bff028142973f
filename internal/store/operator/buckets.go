package operator

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// bucketBits is as in the indexes messages_by_bucket_key and messages_by_bucket_uuid.
const bucketBits = "15"

// bucket is that of a message m.
const bucket = "(m.id >> " + bucketBits + ")"

// buckets lists those that hold messages within a search's bounds, with one probe for each,
// however far apart their ids are. It returns nil while the log has the indexes of version 1.
func (in *Inspection) buckets(ctx context.Context, q Search) ([]int64, error) {
	first := `select ` + bucket + ` from @schema@.messages m where ` + q.bounds("m.id").String()
	query := `
		with recursive walk (bucket) as (
			(` + first + ` order by m.id limit 1)
			union all
			select (` + first + ` and m.id >= (bucket + 1) << ` + bucketBits + ` order by m.id limit 1) from walk where bucket is not null
		)
		select case when not exists (select from pg_index where indexrelid = to_regclass('@schema@.messages_by_key') and indisvalid)
			then array(select bucket from walk where bucket is not null) end`
	return pgx.CollectOneRow(in.query(ctx, query, q.args()), pgx.RowTo[[]int64])
}
