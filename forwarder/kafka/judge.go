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
	return isAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge, sarama.ErrInvalidRecord)
}

// doubtsRecord covers refusals that a bad link or a new policy would give every record. They
// count against one only while others get through.
func doubtsRecord(err error) bool {
	return isAny(err, sarama.ErrInvalidMessage, sarama.ErrPolicyViolation)
}

// ofCluster reports whether an error is an outage of more than a topic.
func ofCluster(err error) bool {
	outage, ok := errors.AsType[*forwarding.OutageError](err)
	return ok && !outage.TopicOnly
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
