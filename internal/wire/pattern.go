package wire

import "strings"

// JobPrefix begins the topic of every job.
const JobPrefix = "$job/"

// QueuePattern matches the topics of a queue's jobs.
func QueuePattern(queue string) string { return JobPrefix + queue + "/*" }

// Match reports whether a subscription or route with this pattern receives the
// topic, as the SQL function matches does.
// The only wildcard is *, which stands for any run of characters, dots
// included. Jobs go only to patterns that spell out JobPrefix.
func Match(pattern, topic string) bool {
	if strings.HasPrefix(pattern, JobPrefix) != strings.HasPrefix(topic, JobPrefix) {
		return false
	}
	literal, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return literal == topic
	}
	topic, ok := strings.CutPrefix(topic, literal)
	for ok {
		if literal, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(topic, literal)
		}
		_, topic, ok = strings.Cut(topic, literal)
	}
	return false
}
