package kafka

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// These tests are of what a batch reports, on a broker that stores nothing. Those in test/kafka read what arrives.

// byPayload sends a record to the partition that its payload begins with.
type byPayload struct{}

func (byPayload) RequiresConsistency() bool { return true }

func (byPayload) Partition(record *sarama.ProducerMessage, _ int32) (int32, error) {
	payload, _ := record.Value.Encode()
	n, err := strconv.Atoi(string(payload[:1]))
	return int32(n), err
}

// scripted is a publisher to one broker, which leads partitions 0 to 2 of the topic "t". Partition 3 has no leader.
type scripted struct {
	*Publisher
	t      *testing.T
	broker *sarama.MockBroker
}

// script answers produce requests in turn, and repeats the last answer. Each is the error of partition 1.
func script(t *testing.T, configure func(*sarama.Config), answers ...sarama.KError) scripted {
	t.Helper()
	broker := sarama.NewMockBroker(t, 0)
	t.Cleanup(broker.Close)
	metadata := &sarama.MetadataResponse{Version: sarama.NewMetadataRequest(sarama.DefaultVersion, nil).Version}
	metadata.AddBroker(broker.Addr(), 0)
	for id := range int32(3) {
		metadata.AddTopicPartition("t", id, 0, nil, nil, nil, sarama.ErrNoError)
	}
	metadata.AddTopicPartition("t", 3, -1, nil, nil, nil, sarama.ErrLeaderNotAvailable)
	var replies []any
	for _, answer := range answers {
		replies = append(replies, sarama.NewMockProduceResponse(t).SetError("t", 1, answer))
	}
	broker.SetHandlerByMap(map[string]sarama.MockResponse{
		"MetadataRequest":       sarama.NewMockWrapper(metadata),
		"InitProducerIDRequest": sarama.NewMockInitProducerIDResponse(t),
		"ProduceRequest":        sarama.NewMockSequence(replies...),
	})
	p, err := New([]string{broker.Addr()}, Config{MaxMessageBytes: 1000, Configure: func(s *sarama.Config) {
		s.ApiVersionsRequest, s.Metadata.Retry.Max, s.Producer.Retry.Backoff = false, 0, 0
		s.Producer.Partitioner = func(string) sarama.Partitioner { return byPayload{} }
		if configure != nil {
			configure(s)
		}
	}}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return scripted{p, t, broker}
}

// send takes entries of the form "key:payload", and returns a + for each that is reported as sent, or else a -.
func (s scripted) send(ctx context.Context, specs ...string) (string, error) {
	entries := make([]forwarding.Entry, len(specs))
	for i, spec := range specs {
		key, payload, _ := strings.Cut(spec, ":")
		entries[i] = forwarding.Entry{UUID: "id", Key: key, Payload: []byte(payload)}
	}
	sent, err := forwarding.Batcher(s.Publisher)(ctx, "t", entries)
	marks := []byte(strings.Repeat("-", len(specs)))
	for i, ok := range sent {
		if ok {
			marks[i] = '+'
		}
	}
	assert.Equal(s.t, strings.Contains(string(marks), "-"), err != nil, "%s with the error %v", marks, err)
	return string(marks), err
}

func requests[R any](s scripted) (found []R) {
	for _, exchange := range s.broker.History() {
		if request, ok := exchange.Request.(R); ok {
			found = append(found, request)
		}
	}
	return found
}

func TestWhatABatchReports(t *testing.T) {
	t.Parallel()
	const ok = sarama.ErrNoError
	half, whole := strings.Repeat("x", 500), strings.Repeat("x", 1000)
	for name, c := range map[string]struct {
		entries  []string
		answers  []sarama.KError
		want     string
		requests int
	}{
		"a leader's partitions share a request": {[]string{"a:0", "b:1", "a:0", ":2", "b:1"}, []sarama.KError{ok}, "+++++", 1},
		"an entry is too large to format":       {[]string{"a:0", "a:0" + whole, "b:0", "a:0", ":0" + whole, ":0"}, []sarama.KError{ok}, "+-+--+", 1},
		"the partitioner fails":                 {[]string{"a:0", "a:x", "a:0", "b:0"}, []sarama.KError{ok}, "+--+", 1},
		"a key changes partitions":              {[]string{"a:0", "a:1", "a:0", "b:1"}, []sarama.KError{ok}, "+--+", 1},
		"a partition has no leader":             {[]string{"a:3", "b:0"}, []sarama.KError{ok}, "-+", 1},
		"too few replicas are not waited for":   {[]string{"a:1", "b:0"}, []sarama.KError{sarama.ErrNotEnoughReplicas}, "-+", 1},
		"a long run stops at its first failure": {[]string{"a:1" + half, "a:1" + half, "a:1" + half}, []sarama.KError{ok, sarama.ErrUnknown, ok}, "+--", 2},
		"a doubtful write is repeated":          {[]string{"a:1", "a:1"}, []sarama.KError{sarama.ErrRequestTimedOut, sarama.ErrNotLeaderForPartition, sarama.ErrDuplicateSequenceNumber}, "++", 3},
		"but not for ever":                      {[]string{"a:1", "b:0"}, []sarama.KError{sarama.ErrRequestTimedOut}, "-+", 4},
		"a batch that is too large is halved":   {[]string{"a:1", "a:1", "a:1", "a:1"}, []sarama.KError{sarama.ErrMessageSizeTooLarge, ok}, "++++", 3},
		"down to the record that is":            {[]string{"a:1", "a:1"}, []sarama.KError{sarama.ErrMessageSizeTooLarge, ok, sarama.ErrMessageSizeTooLarge}, "+-", 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := script(t, nil, c.answers...)
			sent, _ := s.send(t.Context(), c.entries...)
			assert.Equal(t, c.want, sent)
			assert.Len(t, requests[*sarama.ProduceRequest](s), c.requests)
		})
	}
}

func TestAFailedPartitionTakesNoBatchesUntilPublishSucceeds(t *testing.T) {
	t.Parallel()
	s := script(t, nil, sarama.ErrNotEnoughReplicas, sarama.ErrNoError)
	_, err := s.send(t.Context(), "a:1")
	require.ErrorIs(t, err, sarama.ErrNotEnoughReplicas)
	sent, _ := s.send(t.Context(), "a:1", "b:0")
	assert.Equal(t, "-+", sent)

	require.NoError(t, s.Publish("t", message.NewMessage("id", []byte("1"))))
	sent, _ = s.send(t.Context(), "a:1", "b:0")
	assert.Equal(t, "++", sent)
	assert.Len(t, requests[*sarama.InitProducerIDRequest](s), 2, "one for Publish and one for batches")
}

func TestABatchThatCannotBegin(t *testing.T) {
	t.Parallel()
	s, cause := script(t, nil, sarama.ErrNoError), errors.New("lease lost")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	_, err := s.send(ctx, "a:0")
	assert.ErrorIs(t, err, cause)
	_, err = s.sendBatch(t.Context(), "no:topic", []forwarding.Entry{{}})
	assert.ErrorContains(t, err, "ASCII")
	require.NoError(t, s.Close())
	_, err = s.send(t.Context(), "a:0")
	assert.ErrorContains(t, err, "closed")
	assert.Empty(t, requests[*sarama.ProduceRequest](s))
}

// Other records under the numbers of a failed batch could be taken for its repeat.
func TestAFailureEndsItsEpoch(t *testing.T) {
	t.Parallel()
	s := script(t, nil, sarama.ErrInvalidRecord, sarama.ErrNoError)
	_, err := s.send(t.Context(), "a:1")
	require.ErrorIs(t, err, sarama.ErrInvalidRecord)
	w := s.line.current.producer.writer
	w.mu.Lock()
	assert.EqualValues(t, 1, w.identity.epoch)
	w.identity.epoch = lastEpoch
	w.mu.Unlock()

	_, err = s.send(t.Context(), "a:1")
	require.ErrorContains(t, err, "epochs")
	_, err = s.send(t.Context(), "a:1")
	assert.NoError(t, err, "a new producer has sent it")
}

func TestBatchesAskAsSaramaDoes(t *testing.T) {
	t.Parallel()
	for _, version := range sarama.SupportedVersions {
		if !version.IsAtLeast(sarama.V0_11_0_0) {
			continue
		}
		s := script(t, func(s *sarama.Config) { s.Version = version }, sarama.ErrNoError)
		s.broker.SetHandlerByMap(map[string]sarama.MockResponse{
			"MetadataRequest":       sarama.NewMockMetadataResponse(t).SetBroker(s.broker.Addr(), 0).SetLeader("t", 0, 0),
			"InitProducerIDRequest": sarama.NewMockInitProducerIDResponse(t),
			"ProduceRequest":        sarama.NewMockProduceResponse(t),
		})
		require.NoError(t, s.Publish("t", message.NewMessage("id", []byte("0"))), version)
		_, err := s.send(t.Context(), "a:0")
		require.NoError(t, err, version)
		sent := requests[*sarama.ProduceRequest](s)
		assert.Equal(t, []any{sent[0].Version, sent[0].RequiredAcks, sent[0].Timeout}, []any{sent[1].Version, sent[1].RequiredAcks, sent[1].Timeout}, version)
	}
}

func TestSettingsThatRuleOutBatches(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]func(*sarama.Config){
		"no acks":            func(s *sarama.Config) { s.Producer.RequiredAcks, s.Producer.Idempotent = sarama.NoResponse, false },
		"a transactional id": func(s *sarama.Config) { s.Producer.Transaction.ID = "id" },
		"a limit of records": func(s *sarama.Config) { s.Producer.Flush.MaxMessages = 10 },
	} {
		assert.Nil(t, forwarding.Batcher(script(t, configure).Publisher), name)
	}
}
