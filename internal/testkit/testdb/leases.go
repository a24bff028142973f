package testdb

// An exchange that a worker has sent runs to its commit, even if the worker is dead by
// then, and renews the lease. A test that ends leases by hand must not race with one.

const crashing = "crashing_worker"

// CrashURL is URL for a worker process whose death the test awaits with ExpireCrashed.
func (db *DB) CrashURL() string { return db.URL + "&application_name=" + crashing }

// ExpireCrashed waits until nothing is connected through CrashURL, and then makes every
// lease run out.
func (db *DB) ExpireCrashed() {
	db.t.Helper()
	db.Await(`select not exists (select from pg_stat_activity where datname = current_database() and application_name = $1)`, crashing)
	db.Exec(`update outbox.leases set expires_at = now()`)
}

// RevokeLeases makes every worker lose what it holds, even one that is still running.
func (db *DB) RevokeLeases() {
	db.t.Helper()
	db.Exec(`select from outbox.subscriptions order by id for no key update;
		update outbox.leases set revoked = true, expires_at = now()`)
}
