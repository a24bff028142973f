package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/cmd/outbox/internal/forwardconfig"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/jobs"
)

func init() { commands = append(commands, newForwardCommand) }

// closeTime is how long the exit waits for connections to close. All results are stored
// by then, so a broker that hangs need not hold it up.
const closeTime = 2 * time.Second

type forwardFlags struct {
	config, listen                     string
	logFormat, logLevel                string
	check, burst, noNotify             bool
	concurrency                        int
	pollInterval, lease, shutdownGrace time.Duration
}

func newForwardCommand(db *database) *cobra.Command {
	var o forwardFlags
	cmd := &cobra.Command{
		Use:   "forward",
		Short: "Forward messages to Kafka, Redis Streams and webhooks",
		Long: `Forward messages to the destinations of a configuration file, in key order.

A destination that is down is waited for, and holds up no other. Several of these
processes can share one outbox. The first SIGTERM or SIGINT finishes the sends in
progress and exits with 0. A second stops at once.

A configuration looks like this, with ${NAME} taken from the environment:

  destinations:
    partner:
      type: webhook
      url: https://partner.example.com/hooks
      secret: ${HOOK_SECRET}
    stream:
      type: redis
      url: redis://localhost:6379/0
      stream: "events:{topic}"
    bus:
      type: kafka
      brokers: [localhost:9092]
  routes:
    - match: "partner.*"
      to: partner
    - match: "analytics.*"
      to: stream
    - match: "*"
      to: bus
  limits:  # optional; for all processes and destinations together
    rate: 100/s
    tenant_concurrency: 2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, db) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.config, "config", "c", "outbox.yaml", "configuration `file`")
	flags.BoolVar(&o.check, "check", false, "validate the configuration and exit, contacting nothing")
	flags.BoolVar(&o.burst, "burst", false, "forward what is due now, then exit")
	flags.IntVar(&o.concurrency, "concurrency", 32, "most sends in progress to each destination")
	flags.BoolVar(&o.noNotify, "no-notify", false, "poll only, without LISTEN, as behind a pooler in transaction mode")
	flags.DurationVar(&o.pollInterval, "poll-interval", time.Second, "longest wait between looks at the database")
	flags.DurationVar(&o.lease, "lease", 30*time.Second, "how long the messages of a forwarder that has died stay out of reach")
	flags.DurationVar(&o.shutdownGrace, "shutdown-grace", 10*time.Second, "how long sends in progress may go on after a signal")
	flags.StringVar(&o.listen, "listen", "", "serve /metrics and /healthz on this `host:port`")
	flags.StringVar(&o.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
	cmd.MarkFlagsMutuallyExclusive("check", "burst")
	addHangAfter(db, cmd)
	return cmd
}

func (o *forwardFlags) validate() error {
	switch {
	case o.concurrency < 1 || o.concurrency > 100_000:
		return usageErrorf("--concurrency %d is outside the range 1 to 100000", o.concurrency)
	case o.pollInterval < time.Millisecond:
		return usageErrorf("--poll-interval %s is below the minimum of 1ms", o.pollInterval)
	case o.lease < 100*time.Millisecond:
		return usageErrorf("--lease %s is below the minimum of 100ms", o.lease)
	case o.shutdownGrace <= 0:
		return usageErrorf("--shutdown-grace %s is not positive", o.shutdownGrace)
	}
	return nil
}

func (o *forwardFlags) run(cmd *cobra.Command, db *database) error {
	if err := o.validate(); err != nil {
		return err
	}
	log, err := newForwardLog(cmd.ErrOrStderr(), o.logFormat, o.logLevel)
	if err != nil {
		return err
	}
	file, err := forwardconfig.Load(o.config, watermill.NewSlogLogger(log))
	if err != nil {
		return err
	}
	ctx, stop := jobs.SignalContext(cmd.Context())
	defer stop()
	defer closeInTime(file, log)
	for _, warning := range file.Warnings {
		log.Warn(warning)
	}
	if o.check {
		if err := db.check(); err != nil {
			return err
		}
		printRoutes(cmd, o.config, file.Routes)
		printForwardLimits(cmd, file.Config.Subscriber.Limits)
		return nil
	}

	defer context.AfterFunc(ctx, func() { log.Info("Finishing the sends in progress; a second signal stops at once") })()
	if err := o.forward(ctx, db, file, log); err != nil && ctx.Err() == nil {
		return err
	}
	return nil
}

func (o *forwardFlags) forward(ctx context.Context, db *database, file *forwardconfig.File, log *slog.Logger) error {
	pool, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()

	config, sub := file.Config, file.Config.Subscriber
	sub.Schema, sub.Concurrency, sub.NoNotify = db.schema, o.concurrency, o.noNotify
	sub.PollInterval, sub.Lease, sub.ShutdownGrace = o.pollInterval, o.lease, o.shutdownGrace
	config.Subscriber = sub

	status, err := newForwardStatus(pool, db, log)
	if err != nil {
		return err
	}
	config.Retry.Hooks = status.hooks()
	fwd, err := forwarder.New(pool, file.Routes, config, watermill.NewSlogLogger(log))
	if err != nil {
		return err
	}
	if o.listen != "" {
		stop, err := status.serve(ctx, o.listen, fwd)
		if err != nil {
			return err
		}
		defer stop()
	}

	run := fwd.Run
	if o.burst {
		run = fwd.Burst
	}
	log.Info("Starting", "config", o.config, "routes", len(file.Routes))
	err = run(ctx)
	log.Info("Stopped", "delivered", status.delivered.Load(), "put_off", status.putOff.Load(), "dead", status.dead.Load())
	return err
}

func printRoutes(cmd *cobra.Command, path string, routes []forwarder.Route) {
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "%s is valid\n", path)
	for _, route := range routes {
		if route.Ignore {
			fmt.Fprintf(out, "  %q is ignored\n", route.Match)
		} else {
			fmt.Fprintf(out, "  %q goes to %q\n", route.Match, route.To.Name)
		}
	}
}

func printForwardLimits(cmd *cobra.Command, l outbox.Limits) {
	if l != (outbox.Limits{}) {
		fmt.Fprintf(cmd.OutOrStdout(), "  limits, where 0 is none: concurrency %d, rate %s, tenant_concurrency %d, tenant_rate %s\n",
			l.Concurrency, limits.FormatRate(l.Rate), l.TenantConcurrency, limits.FormatRate(l.TenantRate))
	}
}

func closeInTime(file *forwardconfig.File, log *slog.Logger) {
	closed := make(chan error, 1)
	go func() { closed <- file.Close() }()
	select {
	case err := <-closed:
		if err != nil {
			log.Warn("A destination did not close cleanly", "error", err)
		}
	case <-time.After(closeTime):
	}
}
