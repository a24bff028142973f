package metrics_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
)

var (
	metricName = regexp.MustCompile(`\boutbox_\w+`)
	selector   = regexp.MustCompile(`(outbox_\w+)\{(\w+="[^"]*")\}`)
	labelInUse = regexp.MustCompile(`\$labels\.(\w+)`)
	grouping   = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
)

func TestTheDocsAgreeWithTheMetrics(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "billing")
	// A series of problems exists only while there are some: here, no consumer and lag.
	subscribe(t, db, "audit")
	db.Exec(`select outbox.publish('order.created', ''); update outbox.messages set published_at = '2020-01-01Z';
		update outbox.subscriptions set moved_at = '2020-01-01Z' where consumer_group = 'audit';
		select outbox.override_limits(id, null, '{"concurrency": 5}', '{}') from outbox.subscriptions where consumer_group = 'billing'`)
	m, registry := newMetrics(t, metrics.Config{Admin: newAdmin(t, db), StatsTimeout: testdb.Patience})
	m.Hooks().Delivered(event("billing", "order.created"))

	// Every series of each name, as text.
	series := make(map[string]string)
	for sample := range scrape(t, registry) {
		series[metricName.FindString(sample)] += sample
	}
	families, err := registry.Gather()
	require.NoError(t, err)
	file, err := os.ReadFile("../docs/observability.md")
	require.NoError(t, err)
	page := strings.ReplaceAll(string(file), "\r\n", "\n")

	var exported, listed []string
	for _, family := range families {
		exported = append(exported, family.GetName())
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(outbox_\\w+)`").FindAllStringSubmatch(page, -1) {
		listed = append(listed, row[1])
	}
	assert.ElementsMatch(t, exported, listed, "the tables list each metric")
	for _, name := range metricName.FindAllString(page, -1) {
		assert.True(t, series[name] != "" || slices.Contains(exported, name), "there is no metric %s", name)
	}
	for _, rule := range alertRules(t, page) {
		checkRule(t, rule, series)
	}
}

type alertRule struct {
	Alert, Expr string
	Annotations struct{ Summary string }
}

func alertRules(t *testing.T, page string) []alertRule {
	t.Helper()
	_, block, _ := strings.Cut(page, "```yaml\n")
	block, _, _ = strings.Cut(block, "```")
	var file struct{ Groups []struct{ Rules []alertRule } }
	require.NoError(t, yaml.Unmarshal([]byte(block), &file))
	require.Len(t, file.Groups, 1)
	require.NotEmpty(t, file.Groups[0].Rules)
	return file.Groups[0].Rules
}

// checkRule checks that each label that a rule selects, groups by or prints exists.
func checkRule(t *testing.T, rule alertRule, series map[string]string) {
	t.Helper()
	names := metricName.FindAllString(rule.Expr, -1)
	require.NotEmpty(t, names, rule.Alert)
	for _, match := range selector.FindAllStringSubmatch(rule.Expr, -1) {
		assert.Contains(t, series[match[1]], match[2], rule.Alert)
	}
	var kept []string
	for _, match := range grouping.FindAllStringSubmatch(rule.Expr, -1) {
		kept = append(kept, strings.Split(match[1], ", ")...)
	}
	for _, name := range names {
		require.NotEmpty(t, series[name], "%s: there is no series %s", rule.Alert, name)
		for _, label := range kept {
			assert.Regexp(t, `[{,]`+label+`=`, series[name], rule.Alert)
		}
	}
	for _, match := range labelInUse.FindAllStringSubmatch(rule.Annotations.Summary, -1) {
		assert.Contains(t, kept, match[1], rule.Alert)
	}
}
