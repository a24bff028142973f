package deploy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

// documentedGrants returns the blocks of grants in the manual, in its order.
func documentedGrants(t *testing.T) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sql\r?\n(grant .*?)```").FindAllSubmatch(page, -1) {
		blocks = append(blocks, string(match[1]))
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func TestRolesWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	testRoles(t, store.Version, documentedGrants(t), true)
}

// A deployment's scripts may make the first release's grants on a new installation too.
func TestRolesWithTheGrantsOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("testdata/grants1.sql")
	require.NoError(t, err)
	for name, version := range map[string]int{"made before the upgrade": 1, "made after it": store.Version} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testRoles(t, version, strings.Split(strings.ReplaceAll(string(script), "\r\n", "\n"), "\n\n")[1:], false)
		})
	}
}

// testRoles makes the grants at a version of the schema, and uses them at the current one.
// Today's grants must also do for today's features.
func testRoles(t *testing.T, version int, grants []string, current bool) {
	db := testdb.Empty(t)
	// Roles belong to the cluster, which outlives this test.
	prefix := db.Name + "_"
	login := func(role string) *pgxpool.Pool {
		db.Exec(`create role ` + prefix + role + ` login`)
		return testdb.Connect(t, db.URL, func(config *pgxpool.Config) { config.ConnConfig.User = prefix + role })
	}
	owner := login("owner")
	d := deployment{schema: "outbox", publisher: login("publisher"), worker: login("worker"), operator: login("operator")}
	listener := login("listener")
	db.Exec(`grant ` + prefix + `worker to ` + prefix + `listener`)
	db.Exec(`grant create on database ` + db.Name + ` to ` + prefix + `owner`)
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(t, err)
	for _, m := range migrations[:version] {
		_, err := owner.Exec(t.Context(), m.SQL)
		require.NoError(t, err)
	}

	grant := func(script string) {
		_, err := owner.Exec(t.Context(), strings.ReplaceAll(script, " to outbox_", " to "+prefix))
		require.NoError(t, err, script)
	}
	refuses := func(pool *pgxpool.Pool, statements ...string) {
		for _, statement := range statements {
			_, err := pool.Exec(t.Context(), statement)
			assert.ErrorContains(t, err, "permission denied", statement)
		}
	}

	// The first block alone must do for a publisher that enqueues no unique job.
	grant(grants[0])
	d.publishEveryWay(t)
	refuses(d.publisher, `select uuid from outbox.messages`)
	db.Exec(`delete from outbox.messages`)

	for _, script := range grants[1:] {
		grant(script)
	}
	install(t, owner, d.schema)
	install(t, d.worker, d.schema) // with nothing to do, it needs no more than to read
	d.exercise(t)

	refuses(d.publisher, `select payload from outbox.messages`, `select metadata from outbox.messages`,
		`delete from outbox.messages`, `delete from outbox.deliveries`, `select from outbox.inbox`)
	refuses(d.worker, `update outbox.messages set payload = ''`, `update outbox.settings set retention = '0'`, `delete from outbox.subscriptions`)
	refuses(d.operator, `update outbox.messages set payload = ''`, `delete from outbox.outbox_migrations`)

	temporary := func(pool *pgxpool.Pool) error {
		sub, err := subscriber.New(pool, subscriber.Config{Temporary: true}, nil)
		require.NoError(t, err)
		defer func() { require.NoError(t, sub.Close()) }()
		_, err = sub.Subscribe(t.Context(), "replies")
		db.Exec(`select outbox.publish('replies', '')`)
		return err
	}
	require.ErrorContains(t, temporary(d.worker), "grant it DELETE on")
	if current {
		d.followJobs(t)
		d.fillTenants(t)
		d.drainTenants(t)
		d.serveCustomers(t)
		require.NoError(t, temporary(listener))
		assert.Equal(t, []string{"replies"}, testdb.Column[string](db, `select pattern from outbox.listened`))
	}

	// After a restore, the worker's own rights must do to adopt the data.
	db.Exec(`update outbox.settings set cluster = 1`)
	publish(t, newPublisher(t, d.publisher, publisher.Config{}), "moved:1")
	consume(t, d.worker, subscriber.Config{}).received.await(t, "moved:1")
}
