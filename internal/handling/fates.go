package handling

import "errors"

// Fate is what becomes of a member. With neither Done nor Err, it runs again and spends no attempt.
type Fate struct {
	*Delivery
	Done bool
	Err  error
	// Most, if set, bounds the size of its next batch.
	Most int
	// Seen means that it was in the run.
	Seen bool
}

// Fates has an entry for each message that the batch was made with. err is how its carrier's run ended.
// A batch that fails as a whole runs again in halves, until the culprit fails alone.
func (b *Batch) Fates(err error, committed bool) []Fate {
	b.mu.Lock()
	defer b.mu.Unlock()
	whole := b.wholeFailure(err, committed)
	asked, _ := errors.AsType[*VerdictError](whole)
	blamed := len(b.live) == 1 || (asked != nil && asked.Kind == Snooze)

	fates, live, heldBack := make([]Fate, len(b.all)), b.live, false
	for i, d := range b.all {
		f := Fate{Delivery: d, Seen: len(live) > 0 && live[0] == d}
		if f.Seen {
			live = live[1:]
		}
		failure := b.last.failures[d]
		switch heldBack = heldBack && b.sameLane(b.all, i); {
		case b.alone[d], failure != nil && errors.Is(failure, ErrAlone):
			f.Most = 1
		case whole != nil && !blamed && f.Seen:
			f.Most = (len(b.live) + 1) / 2
		case heldBack && failure != nil && b.uncommitted:
			f.Most = 1 // those before it must commit first, and without it
		case heldBack, !f.Seen:
		case whole != nil:
			f.Err = whole
		case failure != nil:
			f.Err = failure
		default:
			f.Done = committed || !b.uncommitted
		}
		fates[i], heldBack = f, heldBack || !f.Done
	}
	return fates
}

func (b *Batch) wholeFailure(err error, committed bool) error {
	switch c := b.last; {
	case committed, len(c.failures) > 0, len(b.live) < b.recorded:
		return nil
	case err != nil && (c.whole == nil || !errors.Is(err, ErrNacked)):
		return err
	case c.whole != nil:
		return c.whole
	case !c.returned:
		return errSkipped
	case b.uncommitted:
		return errUncommitted
	}
	return nil
}
