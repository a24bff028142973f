package migrate

import (
	"fmt"
	"time"
)

const (
	// Progress is reported this often while it changes, and otherwise every repeatEvery.
	reportEvery = time.Second
	repeatEvery = 10 * time.Second
)

// tracker turns frequent looks at one step into lines of progress, and keeps its patience.
type tracker struct {
	title    string
	report   func(string)
	patience time.Duration

	reported   string
	reportedAt time.Time
	movedAt    time.Time // when the step was last seen not to wait
}

func (u Upgrade) track(title string) *tracker {
	now := time.Now()
	return &tracker{title: title, report: u.Report, patience: u.Patience, reportedAt: now, movedAt: now}
}

// note takes what the step is doing, if that is known. It fails once the step has waited
// for too long.
func (t *tracker) note(now time.Time, state string, waiting bool) error {
	if !waiting {
		t.movedAt = now
	} else if t.patience > 0 && now.Sub(t.movedAt) >= t.patience {
		return fmt.Errorf("%w after %s of %s", errImpatient, t.patience, state)
	}
	if quiet := now.Sub(t.reportedAt); state != "" && (quiet >= repeatEvery || (quiet >= reportEvery && state != t.reported)) {
		t.reported, t.reportedAt = state, now
		t.report(t.title + ": " + state)
	}
	return nil
}
