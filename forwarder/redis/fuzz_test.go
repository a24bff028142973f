package redis_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/redis"
)

// FuzzURL checks that no error quotes a password, and that any password passes once it is escaped. Nothing connects.
func FuzzURL(f *testing.F) {
	for _, seed := range [][2]string{
		{"redis://app:", "@cache:6379/0"}, {"rediss+cluster://:", "#@a:1?addr=b:2"}, {"redis+sentinel://a:1/0?master_name=m&password=", "&addr=b"},
		{"redis://cache/", ""}, {"redis://cache?dial_timeout=", ""}, {"unix://:", "@/run/redis?db=1"}, {"redis+", "://"}, {"redis+cluster://a?addr=", ",b"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		if _, err := redis.New(before+secret+after, redis.Config{}, nil); err != nil {
			require.NotContains(t, err.Error(), secret)
		}
		password := url.QueryEscape(before + after)
		for _, address := range []string{
			"redis://app:" + password + "@cache:6379/0", "redis+cluster://app:" + password + "@a:6379?addr=b:6379",
			"redis+sentinel://a:26379/0?master_name=m&password=" + password,
		} {
			_, err := redis.New(address, redis.Config{}, nil)
			require.NoError(t, err, address)
		}
	})
}
