package dashboard

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

const (
	// maxPacked is within what package http reads of a form, and maxUnpacked bounds the memory
	// that one takes. Either is several million messages.
	maxPacked   = 8 << 20
	maxUnpacked = 32 << 20
)

// selection is the messages that a question counted. It travels in the question's form, so any
// replica can take the answer, at any time. It grants nothing that a filter could not select.
type selection struct {
	Parts []part
	// LastFailure is the latest among the messages. One that has a later failure has run since.
	LastFailure time.Time
}

// part is the messages that were in one state in one subscription.
type part struct {
	admin.Ref
	State admin.State
	IDs   idSet
}

// idSet is in rising order. Its JSON has the gaps between the ids, which compress well.
type idSet []int64

func (s idSet) MarshalJSON() ([]byte, error) {
	gaps := slices.Clone([]int64(s))
	for i := 1; i < len(s); i++ {
		gaps[i] -= s[i-1]
	}
	return json.Marshal(gaps)
}

func (s *idSet) UnmarshalJSON(text []byte) error {
	var ids []int64
	err := json.Unmarshal(text, &ids)
	for i := 1; i < len(ids); i++ {
		ids[i] += ids[i-1]
	}
	*s = ids
	return err
}

// Count is the number of messages in the part.
func (p part) Count() int64 { return int64(len(p.IDs)) }

func (s selection) count() (n int64) {
	for _, p := range s.Parts {
		n += p.Count()
	}
	return n
}

// in returns the ids that were counted in a state, by subscription.
func (s selection) in(state admin.State) map[admin.Ref]idSet {
	ids := map[admin.Ref]idSet{}
	for _, p := range s.Parts {
		if p.State == state {
			ids[p.Ref] = p.IDs
		}
	}
	return ids
}

// unchanged keeps those of the matches that were counted, and have not failed since.
func (s selection) unchanged(counted idSet, matches []admin.Match) (ids []int64) {
	for _, m := range matches {
		if _, found := slices.BinarySearch(counted, m.ID); found && !m.FailedAt.After(s.LastFailure) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (s selection) pack() (string, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return "", err
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.DefaultCompression) // only a bad level fails
	_, _ = w.Write(text)                                       // as a buffer does not
	_ = w.Close()
	if len(text) > maxUnpacked || base64.RawURLEncoding.EncodedLen(packed.Len()) > maxPacked {
		return "", refuse(http.StatusBadRequest, "%s are too many for one question: narrow the filter, or use the command line", plural(s.count(), "message"))
	}
	return base64.RawURLEncoding.EncodeToString(packed.Bytes()), nil
}

func unpack(packed string) (s selection, err error) {
	text := flate.NewReader(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(packed)))
	if json.NewDecoder(io.LimitReader(text, maxUnpacked)).Decode(&s) != nil {
		return s, refuse(http.StatusConflict, "the answer does not say which messages were counted, so nothing was changed: go back and ask again")
	}
	return s, nil
}
