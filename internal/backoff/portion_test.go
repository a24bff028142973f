package backoff_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/internal/backoff"
)

func TestAPortionShrinksToOneAndRecovers(t *testing.T) {
	var p backoff.Portion
	unlimited := p.Most()
	for _, want := range []int{625, 78, 9, 1, 1} {
		p.Shrink(5000)
		assert.Equal(t, want, p.Most())
	}
	p.Grow()
	assert.Equal(t, 2, p.Most())
	for range 200 {
		p.Grow()
	}
	assert.Equal(t, unlimited, p.Most())
}
