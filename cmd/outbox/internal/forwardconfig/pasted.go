package forwardconfig

import (
	"fmt"
	"strings"
	"unicode"
)

// A name that has picked up a mark from a web page or a word processor is still valid. A route with
// it then matches nothing, and a header with it is one that no consumer reads.

// pasteMark says which mark a name has, or returns "".
func pasteMark(name string) string {
	unseen := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	switch {
	case strings.TrimFunc(name, unseen) != name:
		return "begins or ends with a space, a line break or an invisible character: remove it"
	case strings.ContainsAny(name, "\u00A0\u202F"):
		return "has a no-break space: use a plain one"
	case strings.Trim(name, "“”„‘’") != name:
		return "is in curly quotes, which count as part of it: use straight ones"
	}
	return ""
}

// cleanText is text for a name that may have no such mark.
func (m *mapping) cleanText(key string) string {
	value := m.text(key)
	if mark := pasteMark(value); mark != "" {
		m.fail(key, "%s %.64q %s", key, value, mark)
	}
	return value
}

// doubtedText is cleanText with only a warning. It is for the keys of the first release, whose files must still load.
func (m *mapping) doubtedText(key string) string {
	value := m.text(key)
	if mark := pasteMark(value); mark != "" {
		m.p.warnings = append(m.p.warnings, fmt.Sprintf("%s: %s %.64q %s", m.p.place(m.get(key)), key, value, mark))
	}
	return value
}
