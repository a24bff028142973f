package credential_test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/credential"
)

// FuzzChecker checks that no error or log line quotes a value, and that encoded bytes always pass.
func FuzzChecker(f *testing.F) {
	for _, seed := range [][2]string{
		{"", "\n"}, {"\uFEFF", ""}, {"${", "}"}, {`"`, `"`}, {"Bearer Bearer ", ""}, {"Authorization: ", ""}, {"Basic $", ""},
		{"redis://u:", "#@h"}, {"<your ", " token>"}, {"\xff", " "},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		logger := watermill.NewCaptureLogger()
		check, value := credential.Checker{Logger: logger}, before+secret+after
		said := fmt.Sprint(check.Secret("it", value), check.URL(value), check.Header("Authorization", value), check.Header("X-Team", value))
		for _, line := range logger.Captured()[watermill.ErrorLogLevel] {
			said += fmt.Sprint(line.Msg, line.Err, line.Fields)
		}
		require.NotContains(t, said, secret)

		logger = watermill.NewCaptureLogger()
		check, value = credential.Checker{Logger: logger}, base64.StdEncoding.EncodeToString([]byte(value))
		require.NoError(t, check.Secret("it", value))
		require.NoError(t, check.Header("Authorization", "Basic "+value))
		require.NoError(t, check.URL("https://app:"+url.QueryEscape(before+after)+"@host/"))
		require.Empty(t, logger.Captured())
	})
}
