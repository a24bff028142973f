package store

// Fence names one claim's hold on one delivery.
type Fence struct {
	Subscription int32
	Message      int64
	Lease        int64
	Claim        int64
}

// CommitDelivery returns the statement that ends a handler's transaction. It marks
// the delivery as done, or fails with an error for which IsLeaseLost is true.
func (s *Store) CommitDelivery(f Fence) (query string, args []any) {
	return s.sql(`select @schema@.commit_delivery($1::integer, $2::bigint, $3::bigint, $4::bigint)`),
		[]any{f.Subscription, f.Message, f.Lease, f.Claim}
}

// IsLeaseLost reports whether CommitDelivery's statement found the claim superseded.
func IsLeaseLost(err error) bool { return SQLState(err) == codeLeaseLost }
