package dashboard

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/admin"
)

func TestThroughputSurvivesSubscriptionsThatComeAndGo(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	sub := func(group string, created time.Time, succeeded int64) admin.SubscriptionStats {
		return admin.SubscriptionStats{Subscription: admin.Subscription{Ref: admin.Ref{Group: group}, CreatedAt: created}, Succeeded: succeeded}
	}
	before := admin.Stats{At: start, Subscriptions: []admin.SubscriptionStats{sub("stays", start, 100), sub("goes", start, 9000), sub("again", start, 5)}}
	now := admin.Stats{At: start.Add(2 * time.Second)}
	now.Subscriptions = []admin.SubscriptionStats{sub("stays", start, 150), sub("again", now.At, 7), sub("comes", now.At, 70)}
	assert.Equal(t, map[admin.Ref]float64{{Group: "stays"}: 25}, rates(before, now))

	history := []sample{{at: start, throughput: throughput(rates(admin.Stats{}, before))}}
	first := throughputMeasure.plot(history)
	assert.Equal(t, []string{unmeasured, ""}, []string{first.Now, first.Line})
	assert.Equal(t, "25/s", throughputMeasure.plot(remember(history, sample{at: now.At, throughput: throughput(rates(before, now))})).Now)
}
