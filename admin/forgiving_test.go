package admin_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
)

func TestASearchForgivesWhatAChangeDoesNot(t *testing.T) {
	f := setup(t)
	const uuid = "0b6f1f0e-5c1e-4f0a-9d55-3c1f6a2f7c11"
	f.publish("$job/mail/send-receipt", "", uuid)
	f.consume(mailQueue, group("jobs"), map[string]error{uuid: outbox.Permanent(errors.New("Ошибка (a+b) ΟΔΟΣ"))})

	for _, filter := range []admin.Filter{
		{Topic: "*receipt*"}, {UUID: strings.ToUpper(uuid)}, {Error: "ошибка"}, {Error: "ОШИБКА (A+B)"}, {Error: "οδος"},
	} {
		assert.Equal(t, []string{uuid}, f.find(filter), "%+v", filter)
		f.changed(0)(f.Requeue(f.ctx, filter, dryRun))
		f.changed(0)(f.Discard(f.ctx, filter, dryRun))
		f.changed(1)(f.Cancel(f.ctx, filter, dryRun))
		filter.AsListed = true
		f.changed(1)(f.Discard(f.ctx, filter, dryRun))
	}
	for _, filter := range []admin.Filter{{Topic: "*"}, {Error: "ош.бка"}, {Error: `(\`}, {Error: strings.Repeat("Ош", 2048)}, {Error: strings.Repeat("ks", 4096)}} {
		assert.Empty(t, f.find(filter))
	}

	f.changed(1)(f.Cancel(f.ctx, all, now))
	assert.Equal(t, []string{uuid}, f.find(admin.Filter{Error: "ошибка"}))
}

func TestAPatternDiscardsNoUnqueuedJobUnlessAsked(t *testing.T) {
	f := setup(t)
	f.publish("$job/mail/send-receipt", "", "job")
	f.changed(0)(f.Discard(f.ctx, admin.Filter{Topic: "*receipt*"}, now))
	f.changed(1)(f.Discard(f.ctx, admin.Filter{Topic: "*receipt*", AsListed: true}, now))
}

func TestCaseTellsOtherIDsApart(t *testing.T) {
	f := setup(t)
	f.publish("t", "", "order-a", "ORDER-A")
	assert.Equal(t, []string{"ORDER-A"}, f.find(admin.Filter{UUID: "ORDER-A"}))
}
