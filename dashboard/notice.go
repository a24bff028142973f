package dashboard

import (
	"net/url"
	"strconv"
	"time"
)

// reportLife is how long an address reports an action. It allows for replicas whose clocks differ.
const reportLife = time.Minute

// report is what an action did. It reaches the next page in its address, which gives no text.
type report struct {
	action action
	// left counts the messages that had changed since the question.
	changed, left int64
}

func (r report) addTo(query url.Values) {
	query.Set("done", r.action.Name)
	query.Set("changed", strconv.FormatInt(r.changed, 10))
	query.Set("left", strconv.FormatInt(r.left, 10))
	query.Set("at", strconv.FormatInt(time.Now().Unix(), 10))
}

func dropReport(query url.Values) {
	for _, name := range []string{"done", "changed", "left", "at"} {
		query.Del(name)
	}
}

// notice is a report as a page shows it.
type notice struct {
	Text string
	// Whole is set if the action did all that was asked.
	Whole bool
}

// noticeIn returns nil unless an address reports an action that has just happened.
func noticeIn(query url.Values, now time.Time) *notice {
	a, ok := actions[query.Get("done")]
	read := func(name string) int64 {
		n, err := strconv.ParseInt(query.Get(name), 10, 64)
		ok = ok && err == nil && n >= 0
		return n
	}
	changed, left, at := read("changed"), read("left"), read("at")
	switch {
	case !ok || now.Sub(time.Unix(at, 0)).Abs() > reportLife:
		return nil
	case a.set != nil:
		return &notice{a.report, true}
	case a.limits != nil && changed == 0:
		return &notice{"Nothing was changed: no limit was edited.", false}
	case a.limits != nil:
		return &notice{"Changed " + plural(changed, "limit") + ".", true}
	case changed == 0:
		return &notice{"Nothing was changed: the messages had already moved on.", false}
	}
	text := a.Past + " " + plural(changed, a.noun) + "."
	if left > 0 {
		text += " Left alone " + number(left) + " that had changed since the question."
	}
	return &notice{text, left == 0}
}
