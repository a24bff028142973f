package scheduler

import "time"

// horizon is how much work a worker holds for each handler, by the time it takes.
const horizon = 100 * time.Millisecond

// pace estimates how many messages of one lane are worth holding: as many as a handler
// gets through within the horizon, and no more than tend to succeed in a row, because
// a failure gives back all that follow it.
type pace struct {
	average time.Duration // of a handler's run; 0 before the first
	streak  int
	most    int
}

func newPace(most int) pace { return pace{streak: most, most: most} }

// run is for runs of fill messages each.
func (p *pace) run(fill int) int {
	if p.average == 0 {
		return min(fill, p.streak)
	}
	return min((1+int(horizon/p.average))*fill, p.streak)
}

// quick reports whether handlers take too little time to be worth sharing with another
// worker.
func (p *pace) quick() bool { return p.average > 0 && p.average < 2*time.Millisecond }

func (p *pace) observe(took time.Duration) {
	// One very slow run must not stop prefetching for long.
	took = min(max(took, time.Microsecond), 2*horizon)
	if p.average == 0 {
		p.average = took
	}
	// The quicker the runs, the more of them count, so that a hiccup of the machine does not
	// pass for slow handlers: what arrives for a lane that seems full costs twice the writes.
	p.average += (took - p.average) / min(max(horizon/p.average/4, 32), 2048)
}

// slowedDown forgets an estimate that running handlers have proved too hopeful.
func (p *pace) slowedDown() { p.average = 2 * horizon }

func (p *pace) succeeded(n int) { p.streak = min(p.streak+n, p.most) }

// interrupted notes a failure that gave back this many followers, while a lane held up to run.
func (p *pace) interrupted(followers, run int) {
	if followers > 0 {
		p.streak = max(run/2, 2)
	}
}
