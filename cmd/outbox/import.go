package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/sqlimport"
)

func init() { commands = append(commands, newImportCommand) }

type importOptions struct {
	config                       sqlimport.Config
	topic, keyMetadata, keyField string
	json                         bool
}

func newImportCommand(db *database) *cobra.Command {
	var o importOptions
	source := &cobra.Command{
		Use:   "watermill-sql --topic TOPIC",
		Short: "Move a consumer group's undelivered rows from watermill-sql",
		Long: `Move a consumer group's undelivered rows from watermill-sql v3 or v4, in order.

Stop the group's old subscribers first. An import can be interrupted and run again:
no row is lost or doubled, and none is deleted from the old table.

The exit code is 3 if rows were published meanwhile, and need another run.`,
		Example: `  outbox import watermill-sql --topic orders --group billing --key-field order_id --dry-run
  outbox import watermill-sql --topic forwarder_topic`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, db) },
	}
	flags := source.Flags()
	flags.StringVar(&o.topic, "topic", "", "watermill-sql `topic` to import")
	flags.StringVar(&o.config.ConsumerGroup, "group", "", "consumer `group` whose backlog moves (default: the unnamed group)")
	flags.BoolVar(&o.config.NewGroup, "new-group", false, "accept a group that has never subscribed, and import the whole table")
	flags.StringVar(&o.config.Table, "table", "", "SQL `name` of the messages table, if it is not the default")
	flags.StringVar(&o.config.OffsetsTable, "offsets-table", "", "SQL `name` of the offsets table, if it is not the default")
	flags.StringVar(&o.keyMetadata, "key-metadata", "", "take missing ordering keys from the metadata entry of this `name`")
	flags.StringVar(&o.keyField, "key-field", "", "take missing ordering keys from the JSON payload at this `path`, such as order.id")
	flags.BoolVar(&o.config.KeepEnvelopes, "keep-envelopes", false, "do not unwrap the envelopes of Watermill's forwarder")
	flags.Int64SliceVar(&o.config.Skip, "skip", nil, "`offsets` of rows to leave behind")
	flags.IntVar(&o.config.MaxPayloadBytes, "max-payload-bytes", wire.MaxPayload, "refuse larger payloads")
	flags.IntVar(&o.config.BatchSize, "batch-size", 1000, "most rows moved in one transaction")
	flags.BoolVar(&o.config.DryRun, "dry-run", false, "check every row, and change nothing")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	cobra.CheckErr(source.MarkFlagRequired("topic"))
	source.MarkFlagsMutuallyExclusive("key-metadata", "key-field")

	cmd := &cobra.Command{
		Use:   "import",
		Short: "Move messages in from another queue",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageErrorf("say where to import from: %s", source.Name())
		},
	}
	cmd.AddCommand(source)
	return cmd
}

func (o *importOptions) run(cmd *cobra.Command, db *database) error {
	ctx, stop := jobs.SignalContext(cmd.Context())
	defer stop()
	pool, _, err := connectToSchema(ctx, db)
	if err != nil {
		return err
	}
	defer pool.Close()

	progress := importProgress{notes: cmd.ErrOrStderr(), meter: newMeter(cmd.ErrOrStderr())}
	o.config.Schema, o.config.Progress = db.schema, progress.show
	switch {
	case o.keyMetadata != "":
		o.config.Key = func(_ string, msg *message.Message) string { return msg.Metadata.Get(o.keyMetadata) }
	case o.keyField != "":
		o.config.Key = func(_ string, msg *message.Message) string { return jsonField(msg.Payload, o.keyField) }
	}
	result, err := sqlimport.Import(ctx, pool, o.topic, o.config)
	progress.meter.clear()
	if err == nil || result.Imported+result.Skipped > 0 {
		err = errors.Join(err, o.print(cmd.OutOrStdout(), result))
		o.warn(cmd.ErrOrStderr(), result)
	}

	if bad, ok := errors.AsType[*sqlimport.RowError](err); ok {
		return fmt.Errorf("%w\nMend the row, or leave it behind with --skip %d, then run the command again", err, bad.Offset)
	}
	if err == nil && result.Remaining > 0 {
		return &exitError{code: exitPending, err: fmt.Errorf("%s arrived meanwhile: stop the old publishers, and run the command again", counted(result.Remaining, "row"))}
	}
	return err
}

// jsonField returns the string or number at a dotted path, as it is written, or "".
func jsonField(payload []byte, path string) string {
	for name := range strings.SplitSeq(path, ".") {
		var object map[string]json.RawMessage
		if json.Unmarshal(payload, &object) != nil {
			return ""
		}
		payload = object[name]
	}
	var text string
	if json.Unmarshal(payload, &text) == nil {
		return text
	}
	var number json.Number
	if json.Unmarshal(payload, &number) != nil {
		return ""
	}
	return number.String()
}

func (o *importOptions) print(w io.Writer, result sqlimport.Result) error {
	if o.json {
		return printJSON(w, result)
	}
	verb := "Imported"
	if o.config.DryRun {
		verb = "Would import"
	}
	fmt.Fprintf(w, "%s %s: %d with a key, %d out of envelopes.\n", verb, counted(result.Imported, "message"), result.Keyed, result.Unwrapped)
	if result.Skipped > 0 {
		fmt.Fprintf(w, "Skipped %s.\n", counted(result.Skipped, "row"))
	}
	if result.Imported == 0 {
		return nil
	}
	rows := [][]string{{"TOPIC", "MESSAGES"}}
	for _, topic := range slices.Sorted(maps.Keys(result.Topics)) {
		rows = append(rows, []string{topic, decimal(result.Topics[topic])})
	}
	return printTable(w, rows)
}

func (o *importOptions) warn(w io.Writer, result sqlimport.Result) {
	if n := result.Imported - result.Keyed; n > 0 {
		fmt.Fprintf(w, "No key for %s: only a serial subscription keeps those in order. See --key-metadata and --key-field.\n", counted(n, "message"))
	}
	for _, group := range slices.Sorted(maps.Keys(result.OtherGroups)) {
		switch n := result.OtherGroups[group]; {
		case n > 0:
			fmt.Fprintf(w, "Group %q is %s further behind, and will not find those in the outbox.\n", group, counted(n, "row"))
		case n < 0:
			fmt.Fprintf(w, "Group %q is %s ahead, and will receive those again from the outbox.\n", group, counted(-n, "row"))
		}
	}
}

// importProgress counts rows on a terminal. A long wait is explained once, in a log too.
type importProgress struct {
	notes        io.Writer
	meter        *meter
	started      bool
	waitingSince time.Time
	explained    bool
}

func (p *importProgress) show(now sqlimport.Progress) {
	if !p.started {
		p.started = true
		fmt.Fprintf(p.notes, "The backlog has %s.\n", counted(now.Total, "row"))
	}
	switch {
	case !now.Waiting:
		p.waitingSince, p.explained = time.Time{}, false
	case p.waitingSince.IsZero():
		p.waitingSince = time.Now()
	case !p.explained && time.Since(p.waitingSince) > 2*time.Second:
		p.explained = true
		p.meter.clear()
		fmt.Fprintln(p.notes, "Waiting for a transaction that is older than the next row. In pg_stat_activity it has the oldest backend_xid.")
	}
	p.meter.show(now.Done)
}
