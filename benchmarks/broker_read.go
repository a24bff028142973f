package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsets are a place in the topic.
type offsets [partitions]int64

// since is the number of records from an earlier place to this one.
func (o offsets) since(earlier offsets) (records int) {
	for i := range o {
		records += int(o[i] - earlier[i])
	}
	return records
}

// end is where the next records will go.
func (b *broker) end(ctx context.Context) (end offsets, _ error) {
	const latest = -1
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for i := range int32(partitions) {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = i, latest
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, asked)
	response, err := request.RequestWith(ctx, b.client)
	if err != nil {
		return end, err
	}
	for _, answered := range response.Topics {
		for _, partition := range answered.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return end, err
			}
			end[partition.Partition] = partition.Offset
		}
	}
	return end, nil
}

// read consumes from a place until it has at least n records.
func (b *broker) read(ctx context.Context, from offsets, n int) (arrivals, error) {
	starts := map[int32]kgo.Offset{}
	for partition, offset := range from {
		starts[int32(partition)] = kgo.NewOffset().At(offset)
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(b.address), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	list := make(arrivals, 0, n)
	for len(list) < n {
		fetches := consumer.PollFetches(ctx)
		now := time.Now()
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			a, err := arrivalOf(string(record.Key), record.Value)
			if err != nil {
				return nil, err
			}
			a.partition, a.stored, a.read = record.Partition, record.Timestamp.UnixNano(), now.UnixNano()
			list = append(list, a)
		}
	}
	return list, nil
}
