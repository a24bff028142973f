//go:build model

package model

import (
	"fmt"
	"slices"
	"strings"
)

// mostTries bounds the runs that one shrink may play.
const mostTries = 600

// shrink takes out ever smaller stretches of steps, for as long as the model finds the same kind of fault.
func (g *rig) shrink(p plan, failed result) result {
	tries := 0
	for size := max(len(failed.played)/2, 1); tries < mostTries; size = max(size/2, 1) {
		before := len(failed.played)
		for end := before; end > 0 && tries < mostTries; end = min(end-size, len(failed.played)) {
			tries++
			p.steps = slices.Concat(failed.played[:max(end-size, 0)], failed.played[end:])
			if r := g.play(p); r.objection != nil && r.objection.fault == failed.objection.fault {
				failed = r
			}
		}
		if size == 1 && len(failed.played) == before {
			break
		}
	}
	return failed
}

// report gives the seed, and the trace of the shrunk sequence.
func report(p plan, failed, shrunk result) string {
	return fmt.Sprintf("seed %d: %v\nTo play it again: make test-model ARGS=\"-run TestModel -seed %d -steps %d\"\n\n%d of its %d steps suffice (%v):\n%s\n%v",
		p.seed, failed.objection, p.seed, len(p.steps), len(shrunk.played), len(failed.played), p.setting, strings.Join(shrunk.trace, "\n"), shrunk.objection)
}
