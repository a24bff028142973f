package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http/httptest"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/examples/internal/demo"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
)

// stage is a running shop with its world around it.
type stage struct {
	shop  *shop
	admin *admin.Admin
}

// perform starts the partner and the shop, calls play, and stops them again. Each of more
// adds a further part of the shop to its Router.
func perform(ctx context.Context, db *demo.Database, w *world, play func(stage) error, more ...func(*shop, *message.Router) error) error {
	secret := rand.Text()
	verifier, err := webhook.NewVerifier([]string{secret}, webhook.VerifierConfig{})
	if err != nil {
		return err
	}
	partner := httptest.NewServer(verifier.Middleware(w))
	defer partner.Close()

	s, err := newShop(ctx, db.Pool, config{
		schema: db.Schema, partnerURL: partner.URL, partnerSecret: secret,
		charge: w.charge, mailReceipt: w.mailReceipt, log: w.log,
	})
	if err != nil {
		return err
	}
	adm, err := admin.New(db.Pool, admin.Config{Schema: db.Schema}, nil)
	if err != nil {
		return err
	}
	router := message.NewDefaultRouter(nil)
	if err := errors.Join(s.addPointsTo(router), s.addJobsTo(router), s.addForwarderTo(router)); err != nil {
		return err
	}
	for _, add := range more {
		if err := add(s, router); err != nil {
			return err
		}
	}

	// The Router outlives a Ctrl-C, so that it has always stopped before the schema goes.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(running) }()
	select {
	case err := <-stopped:
		return fmt.Errorf("the Router did not start: %w", err)
	case <-router.Running():
	}
	err = play(stage{shop: s, admin: adm})
	stop()
	return errors.Join(err, <-stopped)
}

// sell takes order n from the till to the door. It returns false if it was rolled back.
func (st stage) sell(ctx context.Context, n int) (order, bool, error) {
	s := st.shop
	o := order{ID: n, Customer: fmt.Sprintf("customer-%c", 'a'+n%3), Total: 10 + n*17%80}
	err := s.place(ctx, o)
	if errors.Is(err, errDeclined) {
		s.log.Printf("shop     order-%d  ROLLED BACK after publishing: %v", n, err)
		return o, false, nil
	}
	if err != nil {
		return o, false, err
	}
	s.log.Printf("shop     order-%d  committed", n)
	if err := s.advance(ctx, o, "packed"); err != nil {
		return o, true, err
	}
	return o, true, s.advance(ctx, o, "shipped")
}
