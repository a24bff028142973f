package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

const partitions = 8

// broker is a one-node Kafka on loopback, with one topic whose records bear the time of their arrival.
type broker struct {
	dir, address string
	process      *localserver.Process
	pid          int
	client       *kgo.Client
}

// startBroker returns a broker that is warm.
func startBroker(ctx context.Context) (*broker, error) {
	dir, err := os.MkdirTemp("", "outbox-server-")
	if err != nil {
		return nil, err
	}
	b := &broker{dir: dir}
	for _, step := range []func(context.Context) error{b.format, b.start, b.createTopic, b.warm} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("start Kafka: %w", err), b.close())
		}
	}
	return b, nil
}

func (b *broker) format(context.Context) error {
	controller, err := freeAddress()
	if err != nil {
		return err
	}
	if b.address, err = freeAddress(); err != nil {
		return err
	}
	if err := writeProperties(b.dir, "properties", []string{
		"process.roles=broker,controller", "node.id=0", "log.dirs=data",
		"listeners=PLAINTEXT://" + b.address + ",CONTROLLER://" + controller,
		"controller.listener.names=CONTROLLER", "controller.quorum.voters=0@" + controller,
		"auto.create.topics.enable=false", "log.message.timestamp.type=LogAppendTime",
	}); err != nil {
		return err
	}
	cmd, err := localserver.Java(b.dir, "kafka.tools.StorageTool", "format", "--cluster-id", "b3V0Ym94LWJlbmNoLTAwMQ", "--config", "properties")
	if err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format its storage: %w\n%s", err, output)
	}
	return nil
}

func (b *broker) start(context.Context) error {
	// The heap and the collector are those of Kafka's own start script.
	cmd, err := java(b.dir, []string{kafkaLibs}, "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "kafka.Kafka", "properties")
	if err != nil {
		return err
	}
	log := filepath.Join(b.dir, "log")
	if b.process, err = localserver.StartProcess(cmd, log, func(context.Context) error {
		if output, _ := os.ReadFile(log); !strings.Contains(string(output), "Kafka Server started") {
			return errors.New("its log does not say that it has started")
		}
		return nil
	}); err != nil {
		return err
	}
	b.pid = cmd.Process.Pid
	b.client, err = kgo.NewClient(kgo.SeedBrokers(b.address), kgo.DefaultProduceTopic(topic),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	return err
}

func (b *broker) createTopic(ctx context.Context) error {
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic, wanted.NumPartitions, wanted.ReplicationFactor = topic, partitions, 1
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	if _, err := request.RequestWith(ctx, b.client); err != nil {
		return err
	}
	// This waits until every partition has a leader, and fails if the topic was refused.
	return b.produce(ctx, 1, 1000)
}

// warm has the broker compile its code for small requests, for large ones and for a waiting
// consumer, so that the system that comes first does not pay for it.
func (b *broker) warm(ctx context.Context) error {
	const lone, batches, batchSize = 15_000, 200, 1000
	from, err := b.end(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := b.read(ctx, from, lone+batches*batchSize)
		return err
	})
	group.Go(func() error { return errors.Join(b.produce(ctx, batches, batchSize), b.produce(ctx, lone, 1)) })
	return group.Wait()
}

func (b *broker) produce(ctx context.Context, batches, size int) error {
	w := workload{Keys: 1000}
	payload := w.message(0).Payload
	for batch := range batches {
		records := make([]*kgo.Record, size)
		for i := range records {
			records[i] = &kgo.Record{Key: []byte(w.key(batch + i)), Value: payload}
		}
		if err := b.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			return err
		}
	}
	return nil
}

// close kills the broker and deletes its files. On nil it does nothing.
func (b *broker) close() error {
	if b == nil {
		return nil
	}
	if b.client != nil {
		b.client.Close()
	}
	b.process.Stop(os.Kill)
	return os.RemoveAll(b.dir)
}
