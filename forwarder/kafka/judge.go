package kafka

import (
	"errors"
	"slices"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// judgeLookUp says whose fault it is that a topic's partitions are not known.
func judgeLookUp(err error) error {
	if errors.Is(err, sarama.ErrInvalidTopic) {
		return outbox.Permanent(err)
	}
	// Any other code in a broker's reply is about the topic, such as why it could not be created.
	_, replied := errors.AsType[sarama.KError](err)
	return &forwarding.OutageError{Err: err, TopicOnly: replied && !isAny(err, sarama.ErrOutOfBrokers, sarama.ErrSASLAuthenticationFailed)}
}

// judgeRefusal returns the verdict on a send that failed because of its record or its
// topic, and otherwise nil.
func judgeRefusal(err error) error {
	switch {
	case refusesRecord(err), errors.Is(err, sarama.ErrInvalidTopic):
		return outbox.Permanent(err)
	case doubtsRecord(err):
		return err
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		return &forwarding.OutageError{Err: err, TopicOnly: true}
	}
	return nil
}

func refusesRecord(err error) bool {
	return tooLarge(err) || errors.Is(err, sarama.ErrInvalidRecord)
}

func tooLarge(err error) bool {
	return isAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge)
}

// doubtsRecord covers refusals that a bad link or a new policy would give every record. They
// count against one only while others get through.
func doubtsRecord(err error) bool {
	return isAny(err, sarama.ErrInvalidMessage, sarama.ErrPolicyViolation)
}

// ofPartition reports whether other records would fare no better than a record batch that has failed.
func ofPartition(err error) bool {
	return judgeRefusal(err) == nil && !isAny(err, sarama.ErrOutOfOrderSequenceNumber, sarama.ErrInvalidProducerEpoch, sarama.ErrUnknownProducerID)
}

// mayBeStored reports whether a record batch is worth repeating: it may have been stored, and only
// under the same sequence numbers is it not stored twice. A leader can lose its place after the write.
func mayBeStored(err error) bool {
	_, replied := errors.AsType[sarama.KError](err)
	return !replied || awaitsReplicas(err) ||
		isAny(err, sarama.ErrNotLeaderForPartition, sarama.ErrLeaderNotAvailable, sarama.ErrUnknownTopicOrPartition, sarama.ErrKafkaStorageError)
}

// awaitsReplicas reports whether the leader has a record batch, and too few of its replicas do.
func awaitsReplicas(err error) bool {
	return isAny(err, sarama.ErrRequestTimedOut, sarama.ErrNotEnoughReplicasAfterAppend)
}

// ofCluster reports whether an error is an outage of more than a topic.
func ofCluster(err error) bool {
	outage, ok := errors.AsType[*forwarding.OutageError](err)
	return ok && !outage.TopicOnly
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
