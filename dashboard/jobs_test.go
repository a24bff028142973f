package dashboard_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestJobsPageCountsQueuesAndKinds(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	assert.Contains(t, s.get("jobs").text(), "No jobs yet")
	s.subscribe("jobs", "$job/default/*")
	s.Exec(`select outbox.publish('$job/default/sync', '{}'), outbox.publish('$job/new/export', '{}')`)
	s.admit()
	s.fail("dead", "true")
	s.Exec(`insert into outbox.messages (topic, uuid, payload) select '$job/default/mail', '', '' from generate_series(1, 6000);
		select outbox.publish('$job/default/z' || n, '{}') from generate_series(10, 29) n`)
	s.restart(dashboard.Config{RefreshInterval: 100 * time.Millisecond})

	got := s.get("jobs")
	assert.Contains(t, got.text(), "default Counting 5,020+0+0+0+0+1+", "the page does not wait for a large backlog to be counted")
	require.Eventually(t, func() bool { return !strings.Contains(s.get("jobs").text(), "Counting") }, testdb.Patience, 20*time.Millisecond)
	got = s.get("jobs")
	assert.Contains(t, got.text(), "default Dead letters 6,02000001")
	assert.Contains(t, got.text(), "new No worker yet 100000")
	assert.Contains(t, got.text(), "sync in default000001 mail in default5,000+00000", "the dead come first, and only Ready is incomplete")
	assert.Equal(t, "1", s.get(got.find(`class="count dead" href="([^"]+topic[^"]+)"`)).ids())
	assert.NotContains(t, got.text(), "export in new")
	assert.Contains(t, s.get(got.link("Show 3 more")).text(), "export in new100000")

	paused := s.submit(s.get(got.link("Pause")))
	assert.Contains(t, paused.text(), "default Paused", "the action returns here, to a new reading")
}

func TestJobsPageShowsSchedules(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Exec(`
		insert into outbox.periodic_jobs
		select name, date_trunc('second', now()) - interval '25 h 30 min', state
		from (select extract(epoch from now())::bigint as at) t, lateral (
			select jsonb_build_object('topic', '$job/default/report', 'cron', '0 2 * * *', 'zone', 'Europe/Berlin', 'next', at + 88200) as notice) n,
			lateral (values ('kept', notice || jsonb_build_object('kept_at', at)), ('left', notice), ('old', null)) v (name, state)`)
	got := s.get("jobs").text()
	assert.Contains(t, got, "kept report in default 0 2 * * * Europe/Berlin 1d 1h ago in 1d")
	assert.Contains(t, got, "left report in default 0 2 * * * Europe/Berlin 1d 1h ago No worker keeps it")
	assert.Contains(t, got, "old not reported not reported 1d 1h ago not reported")
}
