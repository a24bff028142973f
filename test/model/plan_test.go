//go:build model

package model

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
)

// kind is a kind of step. do returns false, having done nothing, if the step has nothing to act on.
// That costs nothing, so the kinds that often do so have more weight.
type kind struct {
	name   string
	weight int
	traits trait
	do     func(*world, *dice) bool
}

type trait int

const (
	basic  trait = 1 << iota // no plan leaves it out
	ofJobs                   // a plan without jobs does
	local                    // it changes nothing in the database, so no comparison follows
)

var kinds = []kind{
	{"publish", 24, basic, (*world).publish},
	{"flood", 1, 0, (*world).flood},
	{"enqueue unique", 3, ofJobs, (*world).enqueueUnique},
	{"debounce", 8, ofJobs, (*world).debounce},
	{"cancel", 6, ofJobs, (*world).cancel},
	{"end transaction", 10, basic, (*world).endTransaction},

	{"exchange", 36, basic, (*world).exchange},
	{"lose reply", 5, 0, (*world).loseReply},
	{"delay request", 3, local, (*world).delayRequest},
	{"deliver request", 3, basic, (*world).deliverRequest},
	{"read", 12, basic | local, (*world).read},
	{"renew", 2, 0, (*world).renew},
	{"survey", 3, 0, (*world).survey},
	{"poll cancels", 3, ofJobs | local, (*world).pollCancels},
	{"crash", 1, local, (*world).crash},
	{"freeze", 3, 0, (*world).freeze},

	{"ack", 16, basic | local, (*world).ack},
	{"fail", 16, local, (*world).fail},
	{"give back", 4, local, (*world).giveBack},
	{"begin commit", 16, 0, (*world).beginCommit},
	{"end commit", 12, basic, (*world).endCommit},

	{"subscribe", 1, 0, (*world).subscribeLate},
	{"limit", 3, 0, (*world).limit},
	{"pause", 2, 0, (*world).pause},
	{"requeue", 8, 0, (*world).requeue},
	{"discard", 2, 0, (*world).discard},
	{"run now", 2, 0, (*world).runNow},
	{"replay", 2, 0, (*world).replay},
	{"clean up", 2, 0, (*world).cleanUp},
	{"inspect", 1, local, (*world).inspect},

	{"wait", 8, 0, (*world).wait},
}

// races lists, for some kinds, those whose outcome they can change. The next exchange most often
// closes that gap, so one of them follows at once half of the time.
var races = map[string][]string{
	"cancel":          {"begin commit", "begin commit", "poll cancels", "read", "requeue"},
	"end transaction": {"survey", "read", "begin commit", "replay", "clean up"},
	"begin commit":    {"freeze", "give back", "cancel"},
	"freeze":          {"begin commit", "renew", "end commit"},
}

// step makes its choices when it is played, so any part of a sequence is a sequence too.
type step struct {
	*kind
	number int
	seed   uint64
}

// setting is what holds for a whole run.
type setting struct {
	serial, skipDead bool
	// Of every four publishes, so many are jobs, and so many are marked.
	jobs, marked int
	// keys has "" for none.
	keys []string
}

func (s setting) String() string {
	return fmt.Sprintf("billing has Serial=%t; billing and jobs have SkipDead=%t; audit has the opposite of that", s.serial, s.skipDead)
}

// plan depends on nothing but its seed.
type plan struct {
	seed uint64
	setting
	steps []step
}

// newPlan leaves out some kinds of step and favours others. In an even mix, frequent events would
// always undo the states that rare ones need.
func newPlan(seed uint64, length int) plan {
	d := newDice(seed)
	p := plan{seed: seed, setting: setting{serial: d.oneIn(6), skipDead: d.oneIn(3), jobs: oneOf(d, 0, 0, 2, 4, 4), marked: oneOf(d, 0, 1, 3)}}
	p.keys = []string{"", "a", "b", "a", "", "c", "d", "e"}[:oneOf(d, 2, 4, 8)]
	if d.oneIn(3) { // long keys soon make a lease spill
		for i, key := range p.keys {
			p.keys[i] = strings.Repeat(key, 400)
		}
	}
	var urn []*kind
	for i, k := range kinds {
		factor := oneOf(d, 0, 1, 1, 1, 3)
		if k.traits&basic != 0 {
			factor = 1
		} else if k.traits&ofJobs != 0 && p.jobs == 0 {
			factor = 0
		}
		urn = append(urn, slices.Repeat([]*kind{&kinds[i]}, k.weight*factor)...)
	}
	var rivals []string
	for n := range length {
		k := oneOf(d, urn...)
		if len(rivals) > 0 && d.oneIn(2) {
			name := oneOf(d, rivals...)
			k = cmp.Or(first(urn, func(k *kind) bool { return k.name == name }), k)
		}
		p.steps, rivals = append(p.steps, step{k, n + 1, d.Uint64()}), races[k.name]
	}
	return p
}

// dice are one step's source of choices.
type dice struct{ *rand.Rand }

func newDice(seed uint64) *dice { return &dice{rand.New(rand.NewPCG(seed, 0))} }

func (d *dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func oneOf[T any](d *dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// pick draws a lot for each candidate by its name, and returns the zero value if there is none. So a
// step keeps its choice when shrinking takes other candidates away.
func pick[T fmt.Stringer](d *dice, candidates []T) (chosen T) {
	salt, best := d.Uint64(), uint64(0)
	for _, c := range candidates {
		name := fnv.New64()
		_, _ = name.Write([]byte(c.String()))
		if lot := rand.NewPCG(salt, name.Sum64()).Uint64(); lot >= best {
			chosen, best = c, lot
		}
	}
	return chosen
}
