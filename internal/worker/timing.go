package worker

import (
	"time"

	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/hub"
)

const (
	// After a wake-up or work, polls start this far apart and double up to PollInterval.
	// They find the publishes that sent no wake-up of their own.
	quickPoll = 2 * time.Millisecond
	// linger is how long results may wait for more while the handlers have enough to do.
	linger = 10 * time.Millisecond
	// stallPause is the wait before giving back again what a commit had locked.
	stallPause = 20 * time.Millisecond
	// yieldPause is how long a worker stays away from a backlog that it left to another.
	yieldPause = 100 * time.Millisecond
	// maxAdmit is the most messages that one exchange reads from the log.
	maxAdmit = 5000
	// quickRun is the run of a lane from which its handlers get through it about as fast as
	// it could be queued.
	quickRun = maxAdmit / 2
	// boostFactor is how fast admission grows while the log yields too little that can run.
	boostFactor = 2
	// briskRun is the run of a lane from which its holder would soon admit it for itself.
	briskRun = 50
	// holdersShare is how much longer than a contended exchange took the next admission waits.
	holdersShare = 2
	// renewals is how often a lease is renewed within its time.
	renewals = 3
	// longestSilence keeps the report of slow runs fresh under a long lease.
	longestSilence = 10 * time.Second
	// renewalTries is how often, within a lease's time, a renewal apart from the exchange is tried.
	renewalTries = 20
	// After so many timeouts in a row the exchange is small, and what remains cannot be divided:
	// its results, or a takeover. It then overrides the server's statement_timeout.
	patientAfter = 3
	// toleratedErrors is how many exchanges in a row may fail before the lease is left to run out.
	toleratedErrors = patientAfter

	// lagSamples is about how many exchanges make up the usual lag, and jitter is allowed on top of it.
	lagSamples = 8
	jitter     = 5 * time.Millisecond

	firstErrorPause = 100 * time.Millisecond
	maxErrorPause   = 5 * time.Second
)

// timing decides when a worker next looks for messages, and how many it admits.
type timing struct {
	pollInterval time.Duration
	pollGap      time.Duration

	sentAt  time.Time // of the last exchange that succeeded
	pollAt  time.Time // when to look, if there is room
	flushAt time.Time // when to store results that are not urgent
	renewAt time.Time
	shedAt  time.Time
	admitAt time.Time // no admission before
	retryAt time.Time // no exchange before

	// boost raises admission above the room while the log yields messages that cannot
	// run yet, so that a worker gets past a blocked key's backlog in few exchanges.
	boost  int
	errors int // in a row
	// portion bounds what an exchange admits and leases, after some have timed out. Results always
	// go whole: the exchange that seemed to fail may have stored them, and freed their lanes.
	portion  backoff.Portion
	timeouts int // since the last success
	// idle means that nothing is held, and nothing has turned up since polls were quick.
	idle bool
	// behind means that the last exchange left more to rank.
	behind bool
	// lag is the usual time from sending an exchange to holding messages that a rate has allowed.
	lag time.Duration
	// revision is the subscription's, as of the last look.
	revision int
}

func newTiming(pollInterval time.Duration) timing {
	return timing{pollInterval: pollInterval, pollGap: pollInterval}
}

func (t *timing) woken() {
	t.pollAt, t.pollGap, t.idle = time.Time{}, quickPoll, false
}

// slowDown skips the quick polls, unless the next exchange brings work.
func (t *timing) slowDown() { t.pollGap = t.pollInterval }

func (t *timing) admit(now time.Time, room int) int {
	if room == 0 || now.Before(t.admitAt) {
		return 0
	}
	return min(max(room, t.boost), t.portion.Most())
}

func (t *timing) timedOut(x *store.Exchange) {
	t.timeouts++
	t.portion.Shrink(max(x.Room, x.Admit, len(x.Acks)+len(x.GivenBack)))
}

func (t *timing) patient() bool { return t.timeouts >= patientAfter }

func (t *timing) failed(now time.Time) {
	t.errors++
	t.idle = false
	t.retryAt = now.Add(firstErrorPause/2 + backoff.FullJitter(firstErrorPause, maxErrorPause, t.errors))
}

func (t *timing) succeeded(sent, now time.Time, x *store.Exchange, reply *store.Reply) {
	t.errors, t.timeouts, t.idle = 0, 0, false
	t.behind = reply.Behind
	t.portion.Grow()
	t.sentAt, t.flushAt = sent, now.Add(linger)
	t.renewAt = sent.Add(min(x.LeaseTime/renewals, longestSilence))
	if len(reply.Stalled) > 0 {
		t.retryAt = now.Add(stallPause)
	}
	if x.Room == 0 {
		// Nothing was looked for, but the results may have freed something.
		if len(x.Acks)+len(x.GivenBack) > 0 {
			t.pollAt = now
		}
		return
	}

	if reply.Yielded {
		t.pollAt = now.Add(min(yieldPause, t.pollInterval))
		return
	}
	if len(reply.Claimed) > 0 {
		t.pollGap = quickPoll
	} else if x.Claim == 1 && x.Admit > 0 && !reply.More && !reply.Behind && t.pollGap >= t.pollInterval && t.rest(now, reply.NextDue) {
		return
	}
	wait := min(t.pollGap, t.pollInterval)
	t.pollGap = 2 * wait
	// Something due and not taken is held by another's lock. Do not spin on it.
	t.pollAt = now.Add(min(wait, max(reply.NextDue, quickPoll)))

	if x.Admit > 0 {
		t.afterAdmission(now, now.Sub(sent), x, reply)
	}
	if (reply.More || x.Admit == 0) && t.admitAt.Before(t.pollAt) {
		t.pollAt = t.admitAt
	}
}

// startBy is the time after which the messages of a reply must be given back, or zero. Runs that
// start late, as after a freeze, would crowd those that a rate has allowed since. A worker that is
// always late crowds none, and must still get work done.
func (t *timing) startBy(sent, now time.Time, reply *store.Reply) time.Time {
	if reply.StartWithin == 0 {
		return time.Time{}
	}
	allowed := max(reply.StartWithin, 2*t.lag+jitter)
	t.lag += (min(now.Sub(sent), 2*allowed) - t.lag) / lagSamples // one stall is not the rule
	return sent.Add(allowed)
}

// beat is the origin of idle polls. Those of a whole process fall together, so that one
// statement can serve them all.
var beat = time.Now()

// rest makes the worker idle until the next beat, unless something falls due before it.
func (t *timing) rest(now time.Time, nextDue time.Duration) bool {
	wait := t.pollInterval - now.Sub(beat)%t.pollInterval
	if t.idle = nextDue > wait; t.idle {
		t.pollAt = now.Add(wait)
	}
	return t.idle
}

// looked takes the place of an idle worker's exchange, if it found nothing. After a change to the
// subscription, only an exchange can tell whether the worker still fits it.
func (t *timing) looked(now time.Time, seen hub.Sighting) {
	if seen.Quiet && seen.Err == nil && seen.Revision != t.revision {
		t.revision, seen.Quiet = seen.Revision, false
	}
	if t.idle = seen.Quiet && t.rest(now, seen.NextDue); t.idle {
		t.pollAt = earlier(t.pollAt, now.Add(seen.Again))
	}
}

func (t *timing) afterAdmission(now time.Time, took time.Duration, x *store.Exchange, reply *store.Reply) {
	t.boost = 0
	keepsUp := reply.Contended && x.Run >= quickRun // so nothing needs to overtake
	if reply.More && len(reply.Claimed) < x.Room && !keepsUp {
		t.boost = min(boostFactor*x.Admit, maxAdmit)
	}
	// A message that queues behind a held lane costs twice the writes of one that its
	// holder admits for itself. Leave the holder most of the time to do so, if it is quick.
	if reply.More && reply.Contended && x.Run >= briskRun {
		t.admitAt = now.Add(min(holdersShare*took, t.pollInterval))
	}
}
