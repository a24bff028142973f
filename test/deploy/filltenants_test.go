package deploy

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

var tenantsQueue = admin.Ref{Group: "jobs", Pattern: "$job/tenants/*"}

// burstTenants runs what it may of a limited queue, and returns that in order.
func burstTenants(t *testing.T, d deployment) []string {
	t.Helper()
	var ran notes
	worker, err := jobs.NewWorker(d.worker, []jobs.Definition{tenantsJob(&ran)}, jobs.WorkerConfig{
		Schema: d.schema, PollInterval: poll, Queues: map[string]jobs.QueueConfig{"tenants": {Limits: outbox.Limits{Concurrency: 1, TenantConcurrency: 1}}},
	}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	return ran.all()
}

func tenantsJob(ran *notes) *jobs.Job[string] {
	return jobs.Define("note", func(_ context.Context, name string) error {
		ran.add(name)
		return nil
	}, jobs.Config{Queue: "tenants"})
}

func (d deployment) admin(t *testing.T) *admin.Admin {
	t.Helper()
	a, err := admin.New(d.operator, admin.Config{Schema: d.schema}, nil)
	require.NoError(t, err)
	return a
}

// fillTenants leaves a paused tenant with jobs lined up, and an override.
func (d deployment) fillTenants(t *testing.T) {
	t.Helper()
	require.Empty(t, burstTenants(t, d))
	_, err := d.admin(t).PauseTenant(t.Context(), tenantsQueue, "paused")
	require.NoError(t, err)
	_, err = d.admin(t).OverrideLimits(t.Context(), tenantsQueue, admin.LimitChange{TenantConcurrency: new(2)})
	require.NoError(t, err)
	_, err = tenantsJob(nil).EnqueueBatch(t.Context(), newPublisher(t, d.publisher, publisher.Config{Schema: d.schema}), []jobs.Item[string]{
		{Args: "ordinary", Options: jobs.Options{Tenant: "paused"}},
		{Args: "urgent", Options: jobs.Options{Tenant: "paused", Priority: 1}},
		{Args: "other", Options: jobs.Options{Tenant: "other"}},
	})
	require.NoError(t, err)
	require.Equal(t, []string{"other"}, burstTenants(t, d))
}

func (d deployment) drainTenants(t *testing.T) {
	t.Helper()
	assert.Empty(t, burstTenants(t, d))
	tenant, err := d.admin(t).ResumeTenant(t.Context(), tenantsQueue, "paused")
	require.NoError(t, err)
	assert.Equal(t, 2, tenant.Limits.TenantConcurrency.Count)
	assert.Equal(t, []string{"urgent", "ordinary"}, burstTenants(t, d))
}

// asOwner is a deployment with one role for everything.
func asOwner(db *testdb.DB) deployment {
	return deployment{publisher: db.Pool, worker: db.Pool, operator: db.Pool}
}
