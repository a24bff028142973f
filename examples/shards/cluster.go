package main

import (
	"context"
	"errors"
	"slices"

	"github.com/IBM/sarama"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

const (
	partitionCount = 3 // of each topic
	replicaCount   = 3
)

// cluster is Kafka, as its operator sees it.
type cluster struct {
	servers *localserver.Kafka
	client  sarama.Client
	admin   sarama.ClusterAdmin
}

// start starts the brokers, and creates each shard's topic.
func (c *cluster) start(ctx context.Context) (err error) {
	if c.servers, err = localserver.StartKafka(localserver.KafkaConfig{}); err != nil {
		return err
	}
	if c.client, err = sarama.NewClient(c.servers.Addrs(), sarama.NewConfig()); err != nil {
		return err
	}
	if c.admin, err = sarama.NewClusterAdminFromClient(c.client); err != nil {
		return err
	}
	for id := range shardCount {
		detail := &sarama.TopicDetail{NumPartitions: partitionCount, ReplicationFactor: replicaCount}
		if err := c.admin.CreateTopic(creditsTopic(id), detail, false); err != nil {
			return err
		}
	}
	_, err = c.awaitPartitions(ctx, "the topics", inSync)
	return err
}

func inSync(p *sarama.PartitionMetadata) bool { return p.Leader >= 0 && len(p.Isr) == replicaCount }

// awaitPartitions returns the partitions of all topics, once ok holds for each.
func (c *cluster) awaitPartitions(ctx context.Context, what string, ok func(*sarama.PartitionMetadata) bool) (all []*sarama.PartitionMetadata, err error) {
	var names []string
	for id := range shardCount {
		names = append(names, creditsTopic(id))
	}
	err = await(ctx, what, func() (bool, error) {
		topics, err := c.admin.DescribeTopics(names)
		if err != nil {
			_, refreshErr := c.client.RefreshController() // it may be the broker that was killed
			return false, errors.Join(err, refreshErr)
		}
		all = nil
		for _, topic := range topics {
			all = append(all, topic.Partitions...)
		}
		failing := slices.ContainsFunc(all, func(p *sarama.PartitionMetadata) bool { return !ok(p) })
		return len(all) == shardCount*partitionCount && !failing, nil
	})
	return all, err
}

// awaitConsumed waits until a shard's consumer group has committed the end of its topic.
func (c *cluster) awaitConsumed(ctx context.Context, s *shard) error {
	topic := creditsTopic(s.id)
	for partition := range int32(partitionCount) {
		err := await(ctx, "the consumers of "+topic, func() (bool, error) {
			end, err := c.client.GetOffset(topic, partition, sarama.OffsetNewest)
			if err != nil {
				return false, errors.Join(err, c.client.RefreshMetadata(topic))
			}
			offsets, err := c.admin.ListConsumerGroupOffsets(s.group(), map[string][]int32{topic: {partition}})
			if err != nil {
				return false, errors.Join(err, c.client.RefreshCoordinator(s.group()))
			}
			committed := offsets.GetBlock(topic, partition)
			return committed != nil && max(committed.Offset, 0) == end, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) close() (err error) {
	if c.client != nil {
		err = c.client.Close()
	}
	if c.servers != nil {
		err = errors.Join(err, c.servers.Close())
	}
	return err
}
