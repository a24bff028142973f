package main

import (
	"context"
	"slices"
)

// rig is what some cases need, and the others should not pay for.
type rig struct {
	// settings are PostgreSQL's, and override the usual ones.
	settings []string
	kafka    bool
}

// equip restarts the server for a rig, or for nil as it usually is, unless it is so already.
// No trial may be running.
func (l *lab) equip(ctx context.Context, r *rig) error {
	if r == l.rig {
		return nil
	}
	l.rig = r
	if r == nil {
		r = &rig{}
	}
	err := l.broker.close()
	if l.broker = nil; err != nil {
		return err
	}
	// Or the shutdown would write out the last trial's pages.
	if _, err := l.admin.Exec(ctx, "drop database if exists bench with (force)"); err != nil {
		return err
	}
	l.admin.Reset()
	if err := l.server.Restart(slices.Concat(l.settings, r.settings)...); err != nil {
		return err
	}
	if r.kafka {
		l.broker, err = startBroker(ctx)
	}
	return err
}
