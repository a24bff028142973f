package subscriber_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPubSubCompilesNoBrokerOrTelemetryCode(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../publisher", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "github.com/jackc/pgx/v5")
	require.Empty(t, regexp.MustCompile(`.*(kafka|sarama|franz|redis|prometheus|opentelemetry|cobra).*`).FindAllString(string(output), -1))
}
