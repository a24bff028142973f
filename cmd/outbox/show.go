package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
	"github.com/watermill-outbox/outbox/internal/words"
)

const (
	shownPayload      = 16 << 10
	historyErrorWidth = 200
)

func init() { commands = append(commands, newShowCommand) }

func newShowCommand(db *database) *cobra.Command {
	var (
		filter admin.Filter
		raw    bool
	)
	cmd := &cobra.Command{
		Use:   "show [ID]",
		Short: "Show one message, with its state and history in each subscription",
		Long: `Show one message, with its state and history in each subscription.

If the filters select several, it shows the newest.`,
		Example: `  outbox show 1042
  outbox show --uuid 0b6f1f0e-5c1e-4f0a-9d55-3c1f6a2f7c11
  outbox show 1042 --payload > payload.bin`,
	}
	addFilter(cmd, &filter, admin.States()...)
	cmd.Args = cobra.MatchAll(cobra.MaximumNArgs(1), cmd.Args)
	cmd.Flags().BoolVar(&raw, "payload", false, "print only the payload: exactly, except on a terminal")
	operator(db, cmd, func(ctx context.Context, op *operation, _ []string) error {
		msg, err := newestMessage(ctx, op, filter)
		switch {
		case err != nil:
		case raw && isTerminal(op.out):
			_, err = fmt.Fprintln(op.out, printable(string(msg.Payload), "\n\t"))
		case raw:
			_, err = op.out.Write(msg.Payload)
		case op.json:
			err = printJSON(op.out, withPayloadText(msg))
		default:
			err = printMessage(op, msg)
		}
		return err
	})
	cmd.MarkFlagsMutuallyExclusive("payload", "json")
	return cmd
}

func newestMessage(ctx context.Context, op *operation, f admin.Filter) (admin.Message, error) {
	if len(f.IDs) == 0 && string(f.State)+string(f.Outcome)+f.Topic+f.Group+f.Pattern+f.Key+f.UUID+f.Tenant+f.Error == "" {
		return admin.Message{}, usageErrorf("give a message id, or a filter such as --uuid")
	}
	list, err := op.List(ctx, f, admin.Page{Limit: 1})
	if err != nil {
		return admin.Message{}, err
	}
	if len(list.Messages) == 0 {
		return admin.Message{}, &exitError{code: exitNotFound, err: errors.New("no message matches: it may have been cleaned up")}
	}
	if list.Next != 0 {
		op.warn(`Several messages match, and this is the newest. "outbox list" shows them all.`)
	}
	return op.Message(ctx, list.Messages[0].ID)
}

type shownMessage struct {
	admin.Message
	// Text is the payload, if that is UTF-8.
	Text *string `json:"payload,omitempty"`
}

func withPayloadText(msg admin.Message) shownMessage {
	if !utf8.Valid(msg.Payload) {
		return shownMessage{Message: msg}
	}
	return shownMessage{Message: msg, Text: new(string(msg.Payload))}
}

func printMessage(op *operation, msg admin.Message) error {
	var b strings.Builder
	// Further lines of a value are indented, so that they cannot pass for fields.
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "%-14s%s\n", name+":", strings.ReplaceAll(printable(value, "\n\t"), "\n", "\n"+strings.Repeat(" ", 14)))
		}
	}
	field("ID", decimal(msg.ID))
	field("UUID", msg.UUID)
	field("Topic", msg.Topic)
	field("Key", msg.Key)
	field("Tenant", words.Name(msg.Tenant))
	field("Priority", unlessZero(msg.Priority))
	field("Published", timestamp(msg.PublishedAt))
	if msg.MaxAttempts > 0 {
		field("Max attempts", decimal(msg.MaxAttempts))
	}
	for _, name := range slices.Sorted(maps.Keys(msg.Metadata)) {
		field("Metadata", name+"="+msg.Metadata[name])
	}
	field("Size", counted(int64(msg.Size), "byte"))
	field("Payload", string(msg.Payload[:min(len(msg.Payload), shownPayload)]))
	if len(msg.Payload) > shownPayload {
		fmt.Fprintf(&b, "The payload is cut at %d bytes: --payload prints all of it.\n", shownPayload)
	}
	field("Progress", string(msg.Progress))
	field("Result", string(msg.Result))
	if len(msg.Deliveries) == 0 {
		b.WriteString("\nNo subscription matches this message.\n")
	}
	timelines := map[admin.Ref][]string{}
	for _, entry := range msg.History {
		timelines[entry.Ref] = append(timelines[entry.Ref], describeEntry(entry))
	}
	for _, d := range msg.Deliveries {
		b.WriteString("\n")
		field("Group", d.Group)
		field("Pattern", d.Pattern)
		field("State", string(d.State))
		field("Held by", limitfield.Reason(d.HeldBy))
		if d.State == admin.Done {
			field("Outcome", cmp.Or(string(d.Outcome), "not known"))
		}
		field("Ended", timestamp(d.EndedAt))
		field("By", d.By)
		field("Worker", d.Worker)
		field("Attempts", attempts(d))
		field("Due", timestamp(d.DueAt))
		field("Failed", timestamp(d.FailedAt))
		field("Last error", d.LastError)
		field("History", strings.Join(timelines[d.Ref], "\n"))
	}
	_, err := fmt.Fprint(op.out, b.String())
	return err
}

// describeEntry gives an entry one line, so that no error can pass for another entry.
func describeEntry(e admin.HistoryEntry) string {
	text := timestamp(e.At) + "  " + e.Kind
	if e.Attempt > 0 {
		text += ", attempt " + decimal(e.Attempt)
	}
	if e.By != "" {
		text += ", by " + e.By
	}
	if e.Error != "" {
		if e.Attempt == 0 {
			text += "; its last error" // which is not the reason for a discard or a cancel
		}
		text += ": " + shorten(e.Error, historyErrorWidth)
	}
	if text = printable(text, ""); e.Dropped > 0 {
		return fmt.Sprintf("(%d more, no longer kept)\n%s", e.Dropped, text)
	}
	return text
}
