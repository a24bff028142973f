package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

const (
	defaultLimit = 50
	maxLimit     = 1000
)

// Summary is a message without its content.
type Summary struct {
	// ID is the message's number in the log. Unlike the UUID, it is unique.
	ID          int64     `json:"id"`
	UUID        string    `json:"uuid"`
	Topic       string    `json:"topic"`
	Key         string    `json:"key"`
	PublishedAt time.Time `json:"published_at"`
	Tenant      string    `json:"tenant,omitempty"`
	Priority    int       `json:"priority,omitempty"`
	// Size is the payload's, in bytes. Preview is its first 200 bytes as valid UTF-8.
	Size    int    `json:"size"`
	Preview string `json:"preview"`
	// Deliveries has an entry for each subscription, in order of group and pattern. It is
	// empty if the message is unsubscribed. A job that was ended before its queue had a worker has
	// one for the subscription that the queue will have.
	Deliveries []Delivery `json:"deliveries"`
}

// Delivery is a message as one subscription has it.
type Delivery struct {
	Ref
	State State `json:"state"`
	// HeldBy is why it may not start although it is Ready, or "". It may be the hold on the first
	// message of its key.
	HeldBy Hold `json:"held_by,omitempty"`
	// Attempts is the number spent so far, or 0 once it is Done.
	Attempts int `json:"attempts"`
	// DueAt is the earliest time of its next run. It is zero if it is Dead or Done.
	DueAt time.Time `json:"due_at,omitzero"`
	// FailedAt is zero once it is Done. LastError stays, even after a success.
	FailedAt  time.Time `json:"failed_at,omitzero"`
	LastError string    `json:"last_error,omitempty"`

	// Worker names the one that holds it while it is InFlight, if that is known.
	Worker string `json:"worker,omitempty"`

	// Outcome is how it ended, if it is Done. It is "" where that is not known: before the start
	// of the subscription, before the upgrade that began to keep outcomes, and in a temporary one.
	Outcome Outcome `json:"outcome,omitempty"`
	// EndedAt and By say when and by whom, as in a [HistoryEntry]. A success with nothing before it
	// has neither.
	EndedAt time.Time `json:"ended_at,omitzero"`
	By      string    `json:"by,omitempty"`
}

// Message is a message in full.
type Message struct {
	Summary
	// MaxAttempts is the message's own limit, or 0 if it has none.
	MaxAttempts int               `json:"max_attempts,omitempty"`
	Metadata    map[string]string `json:"metadata"`
	Payload     []byte            `json:"payload_base64"`
	// History is in the order of Deliveries, and oldest first within each.
	History []HistoryEntry `json:"history"`
	// Progress and Result are what a job has reported, or nil.
	Progress json.RawMessage `json:"progress,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
}

// Page asks for a part of a list. The zero value is its beginning.
type Page struct {
	// Limit is the most entries returned: 50 by default, and 1000 at most.
	Limit int
	// Cursor is the Next of the page before.
	Cursor int64
}

func (p Page) resolve() (Page, error) {
	p.Limit = cmp.Or(p.Limit, defaultLimit)
	if p.Limit < 1 || p.Limit > maxLimit {
		return p, refuse(ErrInvalid, "limit %d is outside 1 to %d", p.Limit, maxLimit)
	}
	if p.Cursor < 0 {
		return p, refuse(ErrInvalid, "cursor %d is negative", p.Cursor)
	}
	return p, nil
}

// MessageList is a page of messages.
type MessageList struct {
	Messages []Summary `json:"messages"`
	// Next is the Cursor of the next page, or 0 if this is the last.
	Next int64 `json:"next,omitempty"`
}

// List returns the messages that a filter selects, newest first. Each comes with all its
// deliveries, also those that the filter does not select.
func (a *Admin) List(ctx context.Context, filter Filter, page Page) (MessageList, error) {
	search, err := filter.search()
	if err == nil {
		page, err = page.resolve()
	}
	if err != nil {
		return MessageList{}, failure("list", err)
	}
	search.Before, search.Limit, search.Forgiving = page.Cursor, page.Limit+1, true

	var list MessageList
	err = a.search(ctx, func(in *operator.Inspection) error {
		if filter.Group+filter.Pattern != "" {
			if _, err := subscriptionsOf(ctx, in, Ref{filter.Group, filter.Pattern}); err != nil {
				return err
			}
		}
		ids, err := in.Find(ctx, search)
		if err != nil {
			return err
		}
		if len(ids) > page.Limit {
			ids = ids[:page.Limit]
			list.Next = ids[len(ids)-1]
		}
		list.Messages, err = summaries(ctx, in, ids)
		return err
	})
	return list, failure("list", err)
}

// Message returns the message with this [Summary.ID]. To find one by its UUID, use List.
func (a *Admin) Message(ctx context.Context, id int64) (Message, error) {
	var msg Message
	err := a.inspect(ctx, func(in *operator.Inspection) error {
		found, err := summaries(ctx, in, []int64{id})
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return refuse(ErrNotFound, "there is no message %d: it may have been cleaned up", id)
		}
		content, err := in.Content(ctx, id)
		if err != nil {
			return err
		}
		msg = Message{
			Summary: found[0], MaxAttempts: content.MaxAttempts, Metadata: content.Metadata, Payload: content.Payload,
			Progress: content.Progress, Result: content.Result,
		}
		msg.History, err = history(ctx, in, id)
		return err
	})
	return msg, failure("read a message", err)
}

// summaries returns those of the messages that exist, newest first.
func summaries(ctx context.Context, in *operator.Inspection, ids []int64) ([]Summary, error) {
	messages, err := in.Messages(ctx, ids)
	if err != nil {
		return nil, err
	}
	rows, err := in.Deliveries(ctx, ids)
	if err != nil {
		return nil, err
	}
	deliveries := map[int64][]Delivery{}
	for _, d := range rows {
		deliveries[d.Message] = append(deliveries[d.Message], Delivery{
			Ref: Ref{d.Group, d.Pattern}, State: State(d.State), HeldBy: firstHold(d.Holds...), Attempts: d.Attempts,
			DueAt: orZero(d.DueAt), FailedAt: orZero(d.FailedAt), LastError: d.LastError,
			Worker: d.Worker, Outcome: Outcome(d.Outcome), EndedAt: orZero(d.EndedAt), By: d.By,
		})
	}
	list := make([]Summary, len(messages))
	for i, m := range messages {
		list[i] = Summary{
			ID: m.ID, UUID: m.UUID, Topic: m.Topic, Key: m.Key, PublishedAt: m.PublishedAt, Tenant: m.Tenant, Priority: m.Priority,
			Size: m.Size, Preview: strings.ToValidUTF8(string(m.Start), "\uFFFD"),
			Deliveries: append([]Delivery{}, deliveries[m.ID]...),
		}
	}
	return list, nil
}

func orZero(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return *t
}
