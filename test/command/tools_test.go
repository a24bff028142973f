package command_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"

	"github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	_ "github.com/golang-migrate/migrate/v4/database/postgres"
	_ "github.com/golang-migrate/migrate/v4/source/file"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

// tool is a migration tool, with the flags of "outbox migrate sql" that suit it.
type tool struct {
	flags []string
	file  string
	up    func(t *testing.T, db *testdb.DB, dir string)
}

var tools = map[string]tool{
	"goose":                       {[]string{"--goose"}, "2_outbox.sql", gooseUp},
	"golang-migrate":              {nil, "2_outbox.up.sql", migrateUp("postgres")},
	"golang-migrate on pgx, bare": {[]string{"--no-transaction"}, "2_outbox.up.sql", migrateUp("pgx5")},
}

func gooseUp(t *testing.T, db *testdb.DB, dir string) {
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(db.Pool), os.DirFS(dir))
	require.NoError(t, err)
	_, err = provider.Up(t.Context())
	require.NoError(t, errors.Join(err, provider.Close()))
}

func migrateUp(driver string) func(*testing.T, *testdb.DB, string) {
	return func(t *testing.T, db *testdb.DB, dir string) {
		m, err := migrate.New("file://"+dir, driver+strings.TrimPrefix(db.URL, "postgres"))
		require.NoError(t, err)
		require.NoError(t, m.Up())
		require.NoError(t, errors.Join(m.Close()))
	}
}

func TestMigrationsRunUnderOtherTools(t *testing.T) {
	t.Parallel()
	current := testdb.New(t).Catalog()
	for name, tool := range tools {
		for _, c := range []struct{ from, messages int }{{0, 0}, {1, 10}, {1, testdb.LargeLog}} {
			t.Run(fmt.Sprintf("%s, from version %d with %d messages", name, c.from, c.messages), func(t *testing.T) {
				t.Parallel()
				db, dir := testdb.Empty(t).MigrateTo(c.from), t.TempDir()
				if c.from > 0 {
					db.Fill(c.messages)
				}
				script := invoke(t, append([]string{"migrate", "sql", "--after", strconv.Itoa(c.from)}, tool.flags...)...)
				require.NoError(t, os.WriteFile(filepath.Join(dir, tool.file), []byte(script.stdout), 0o600))
				tool.up(t, db, dir)

				db.Exec(`select outbox.publish('t', 'the payload', key => 'k', uuid => 'u')`)
				searchesWork := func() {
					for _, filter := range [][]string{{"--key", "k"}, {"--uuid", "u"}} {
						assert.Regexp(t, `t +k +u `, invoke(t, append([]string{"list", "--database-url", db.URL}, filter...)...).stdout)
					}
				}
				searchesWork()
				status := invoke(t, "migrate", "status", "--database-url", db.URL)
				require.Zero(t, status.code, status.stderr)
				if c.messages == testdb.LargeLog {
					require.Contains(t, status.stdout, `Run "outbox migrate" to finish`)
					status = invoke(t, "migrate", "--database-url", db.URL)
					searchesWork()
				}
				assert.Contains(t, status.stdout, "up to date")
				assert.Equal(t, current, db.Catalog())
			})
		}
	}
}
