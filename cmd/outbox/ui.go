package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/spf13/cobra"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/credential"
	"github.com/watermill-outbox/outbox/jobs"
)

func init() { commands = append(commands, newUICommand) }

type uiOptions struct {
	listen             string
	user, passwordFile string
	certFile, keyFile  string
	config             dashboard.Config
}

func newUICommand(db *database) *cobra.Command {
	var o uiOptions
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the dashboard",
		Long: `Serve the dashboard until SIGINT or SIGTERM.

Without a password it listens only on loopback. With one, from $` + passwordVariable + `
or --password-file, it listens anywhere and asks browsers to log in.`,
		Example: `  outbox ui
  outbox ui --listen :8080 --password-file /run/secrets/outbox-ui --read-only`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, db) },
	}
	addHangAfter(db, cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "`host:port` to listen on")
	flags.StringVar(&o.user, "user", "admin", "`name` to log in with, if there is a password")
	flags.StringVar(&o.passwordFile, "password-file", "", "`file` that holds the password (default: the password is $"+passwordVariable+")")
	flags.StringVar(&o.certFile, "tls-cert", "", "PEM `file` of the certificate, to serve HTTPS")
	flags.StringVar(&o.keyFile, "tls-key", "", "PEM `file` of the certificate's key")
	flags.StringVar(&o.config.Name, "name", "", "`text` that names this outbox in the header (default: the database's name)")
	flags.BoolVar(&o.config.ReadOnly, "read-only", false, "hide and refuse every action")
	flags.DurationVar(&o.config.RefreshInterval, "refresh-interval", 2*time.Second, "how often a page with live figures updates")
	flags.StringArrayVar(&o.config.TrustedOrigins, "trusted-origin", nil, "`origin` of a plain-HTTP proxy that rewrites Host; may be repeated")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (o *uiOptions) run(cmd *cobra.Command, db *database) error {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	logger := watermill.NewSlogLogger(log)
	gate, err := newGate(o.user, o.passwordFile, credential.Checker{Logger: logger})
	if err != nil {
		return err
	}
	address, err := gate.address(o.listen)
	if err != nil {
		return err
	}
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	if credential.IsPEM(o.certFile) || credential.IsPEM(o.keyFile) {
		return usageErrorf("--tls-cert and --tls-key must be the paths of files, not their content")
	}
	if o.certFile != "" {
		certificate, err := tls.LoadX509KeyPair(o.certFile, o.keyFile)
		if err != nil {
			return usageErrorf("--tls-cert and --tls-key: %w", err)
		}
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}

	ctx, stop := jobs.SignalContext(cmd.Context())
	defer stop()
	pool, status, err := connectToSchema(ctx, db)
	if err != nil {
		return err
	}
	defer pool.Close()
	if status.Pending > 0 || status.NeedsRepair {
		return fmt.Errorf(`schema %q is missing or too old: run "outbox migrate"`, status.Schema)
	}
	if !cmd.Flags().Changed("name") {
		o.config.Name = pool.Config().ConnConfig.Database
	}
	adm, err := admin.New(pool, admin.Config{Schema: db.schema, HangAfter: db.hangAfter}, logger)
	if err != nil {
		return usageErrorf("%w", err)
	}
	handler, err := dashboard.New(adm, o.config, logger)
	if err != nil {
		return usageErrorf("%w", err)
	}
	server.Handler = gate.guard(handler)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	scheme := "http"
	if server.TLSConfig != nil {
		scheme, listener = "https", tls.NewListener(listener, server.TLSConfig)
	} else if !isLoopback(address) {
		log.Warn("The password and payloads cross the network in clear text: use --tls-cert, or a proxy that serves HTTPS")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at %s://%s/\n", scheme, listener.Addr())
	return serveUntilDone(ctx, server, listener)
}

// serveUntilDone gives the requests in hand a few seconds to finish once ctx ends.
func serveUntilDone(ctx context.Context, server *http.Server, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := server.Shutdown(grace); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
