package publishing

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// readOptions sets in row and marks the options that the metadata holds, and leaves the rest.
func readOptions(metadata message.Metadata, row *store.Outgoing, marks *wire.Marks) error {
	if len(metadata) == 0 {
		return nil
	}
	if err := marks.Read(metadata); err != nil {
		return err
	}
	if key := metadata[wire.KeyEntry]; key != "" {
		row.Key = key
	}
	if text, ok := metadata[wire.MaxAttemptsEntry]; ok {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n < 1 {
			return fmt.Errorf("maximum attempts %.32q is outside the range 1 to %d", text, math.MaxInt32)
		}
		row.MaxAttempts = int(n)
	}

	runAtName, delayName := wire.RunAtEntry, wire.DelayEntry
	if metadata[runAtName] == "" && metadata[delayName] == "" {
		runAtName, delayName = delay.DelayedUntilKey, delay.DelayedForKey
	}
	return readDueTime(metadata, runAtName, delayName, row)
}

func readDueTime(metadata message.Metadata, runAtName, delayName string, row *store.Outgoing) error {
	runAtText, delayText := metadata[runAtName], metadata[delayName]
	if runAtText == "" && delayText == "" {
		return nil
	}
	var (
		runAt time.Time
		wait  time.Duration
		err   error
	)
	if runAtText != "" {
		runAt, err = time.Parse(time.RFC3339Nano, runAtText)
		if year := runAt.UTC().Year(); err != nil || year < 1 || year > 9998 {
			return fmt.Errorf("%s is %.64q, not an RFC 3339 time in the years 1 to 9998", runAtName, runAtText)
		}
	}
	if delayText != "" {
		if wait, err = time.ParseDuration(delayText); err != nil {
			return fmt.Errorf("%s is %.64q, not a duration such as 90s", delayName, delayText)
		}
	}

	switch {
	case delayText != "" && wait <= 0:
		runAt, wait = time.Time{}, 0
	case delayText != "" && runAtText != "":
		// Watermill gives both. Its time is cut to whole seconds, so alone it would be
		// early; its duration alone would start afresh each time the message is
		// republished. The earlier of these two is right in both cases.
		runAt = runAt.Add(time.Second)
	}
	row.RunAt, row.Delay = runAt, wait
	return nil
}
