package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/redis/go-redis/v9"
)

func newForwardLog(out io.Writer, format, levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, usageErrorf("--log-level is %q: expected debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	var log *slog.Logger
	switch format {
	case "text":
		log = slog.New(slog.NewTextHandler(out, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(out, options))
	default:
		return nil, usageErrorf("--log-format is %q: expected text or json", format)
	}
	redisLogSet.Do(func() { redis.SetLogger(redisLog{log}) })
	return log, nil
}

var redisLogSet sync.Once

// redisLog takes the lines that the Redis client would print to standard error. They
// repeat the errors that it returns.
type redisLog struct{ log *slog.Logger }

func (r redisLog) Printf(ctx context.Context, format string, args ...any) {
	r.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
