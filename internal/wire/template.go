package wire

import (
	"fmt"
	"regexp"
	"strings"
)

// KafkaTopic matches the names that Kafka allows for a topic.
var KafkaTopic = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// Placeholder stands for a message's topic in the template of a destination's.
const Placeholder = "{topic}"

// CheckTemplate catches a misspelt Placeholder. Other braces are allowed beside it, since
// Redis gives them a meaning.
func CheckTemplate(template string) error {
	if strings.ContainsAny(template, "{}") && !strings.Contains(template, Placeholder) {
		return fmt.Errorf("%.64q has braces but not %s, which is the only placeholder", template, Placeholder)
	}
	return nil
}
