package publishing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyABusyTopicSendsFewerWakeUps(t *testing.T) {
	var e election
	now := time.Now()
	standing := func(topic string, publishes int) (n int) {
		for range publishes {
			if e.stands(now, topic) {
				n++
			}
		}
		return n
	}
	assert.Equal(t, 100, standing("busy", 100), "a burst")
	assert.Equal(t, busyTerm, standing("calm", busyTerm))

	now = now.Add(electionTerm)
	assert.Equal(t, 1, standing("busy", 100))
	assert.Equal(t, busyTerm, standing("calm", busyTerm))

	now = now.Add(2 * electionTerm)
	assert.Equal(t, 100, standing("busy", 100), "after a pause")
}
