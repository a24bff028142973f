package subscriber_test

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// The suite's TestReconnect collects what it has published in a goroutine, and reads that
// list without waiting for it. The race detector may report this, and the list may be
// short. This file works around both, and leaves the suite as it is.

const (
	suitePackage   = "github.com/ThreeDotsLabs/watermill/pubsub/tests"
	suiteUnwatched = "OUTBOX_TEST_SUITE_UNWATCHED"
	reconnectCount = 10_000 // the messages of TestReconnect
)

// canRunReconnect is false while the race detector watches the suite's own code.
func canRunReconnect() bool { return !raceDetector || os.Getenv(suiteUnwatched) != "" }

// TestConformanceReconnect runs TestReconnect where the other conformance tests could not:
// in a build in which the race detector watches everything but the suite itself.
func TestConformanceReconnect(t *testing.T) {
	if canRunReconnect() {
		t.Skip("TestConformanceKeyed and TestConformanceSerial include it")
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "go", "test", "-race", "-gcflags="+suitePackage+"=-race=false",
		"-vet=off", "-count=1", "-v", "-run=^TestConformance(Keyed|Serial)$/^TestReconnect$", ".")
	cmd.Env = append(os.Environ(), suiteUnwatched+"=1")
	output, err := cmd.CombinedOutput()
	output = bytes.ReplaceAll(output, []byte("publishing message\n"), nil)
	require.NoError(t, err, "%s", output)
	for _, mode := range []string{"Keyed", "Serial"} {
		require.Contains(t, string(output), "--- PASS: TestConformance"+mode+"/TestReconnect/")
	}
}

// holdLastMessage keeps TestReconnect's last message back until its list is complete.
func holdLastMessage(t *testing.T, sub message.Subscriber) message.Subscriber {
	seen := map[string]bool{}
	held, err := message.MessageTransformSubscriberDecorator(func(msg *message.Message) {
		seen[msg.UUID] = true
		for deadline := time.Now().Add(testdb.Patience); len(seen) == reconnectCount && reconnectIsBusy() && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
	})(sub)
	require.NoError(t, err)
	initializer, _ := sub.(message.SubscribeInitializer)
	return struct {
		message.Subscriber
		message.SubscribeInitializer
	}{held, initializer}
}

// reconnectIsBusy reports whether any goroutine that TestReconnect began has work left.
func reconnectIsBusy() bool {
	stacks := make([]byte, 4<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "created by "+suitePackage+".TestReconnect") && !strings.Contains(stack, " [chan receive") {
			return true
		}
	}
	return false
}
