package hub

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/janitor"
	"github.com/watermill-outbox/outbox/internal/store"
)

// janitors runs retention once for each schema in which a hub has members.
type janitors struct {
	done sync.WaitGroup

	mu       sync.Mutex
	bySchema map[string]*shift
}

type shift struct {
	members int
	stop    context.CancelFunc
}

// add counts a member in, and returns the function that counts it out.
func (j *janitors) add(pool *pgxpool.Pool, st *store.Store, logger watermill.LoggerAdapter) (remove func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.bySchema[st.Name()]
	if s == nil {
		ctx, stop := context.WithCancel(context.Background())
		s = &shift{stop: stop}
		j.bySchema[st.Name()] = s
		j.done.Go(func() { janitor.Run(ctx, pool, st, logger) })
	}
	s.members++
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if s.members--; s.members == 0 {
			s.stop()
			delete(j.bySchema, st.Name())
		}
	}
}
