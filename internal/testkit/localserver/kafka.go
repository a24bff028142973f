package localserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// Kafka is a throwaway KRaft cluster of three brokers, whose data survives Stop and Crash.
// Topics have three replicas, two of which must be in sync. The controller is a fourth
// process, so that any number of brokers can be down.
type Kafka struct {
	Dir     string       // holds each node's settings, data and log
	Brokers []*KafkaNode // their ids are 0, 1 and 2

	controller *KafkaNode
}

// KafkaConfig adds to a cluster's settings.
type KafkaConfig struct {
	// Settings are lines of every node's properties file.
	Settings []string
	// Listeners are security protocols that each broker offers besides PLAINTEXT, such as SASL_SSL.
	Listeners []string
}

// KafkaNode is a broker, or the controller.
type KafkaNode struct {
	dir       string
	addresses map[string]string // by listener
	mu        sync.Mutex
	process   *Process
}

const (
	plaintext    = "PLAINTEXT"
	controlling  = "CONTROLLER"
	controllerID = 9
	clusterID    = "b3V0Ym94LXRlc3QtMDAwMQ"
)

// Small heaps and few threads, and a dead broker is noticed within seconds.
var kafkaSettings = []string{
	"default.replication.factor=3", "min.insync.replicas=2",
	"broker.heartbeat.interval.ms=200", "broker.session.timeout.ms=4000", "replica.fetch.backoff.ms=100",
	"offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0", "group.min.session.timeout.ms=1000",
	"num.network.threads=1", "num.io.threads=2", "background.threads=2", "group.coordinator.threads=1",
	"log.cleaner.dedupe.buffer.size=4194304", "log.cleaner.backoff.ms=200", "log.index.size.max.bytes=65536",
	"log.initial.task.delay.ms=0",
}

// Java prepares a Java program, with Kafka's jars from the directory KAFKA_LIBS on its class path.
func Java(dir string, args ...string) (*exec.Cmd, error) {
	libs := os.Getenv("KAFKA_LIBS")
	if jars, _ := filepath.Glob(filepath.Join(libs, "kafka_*.jar")); libs == "" || len(jars) == 0 {
		return nil, errors.New(`KAFKA_LIBS is not a directory with Kafka's jars: "make kafka" puts them in .cache/kafka`)
	}
	return OwnCommand(dir, "java", append([]string{
		"-Xmx320m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", filepath.Join(libs, "*"),
	}, args...)...), nil
}

// StartKafka starts a cluster, and returns once all its brokers serve.
func StartKafka(config KafkaConfig) (*Kafka, error) {
	dir, err := os.MkdirTemp("", "outbox-server-")
	if err != nil {
		return nil, err
	}
	k := &Kafka{Dir: dir}
	if err := k.start(config); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

func (k *Kafka) start(config KafkaConfig) (err error) {
	if k.controller, err = k.addNode(controllerID, []string{controlling}, config); err != nil {
		return err
	}
	for id := range 3 {
		broker, err := k.addNode(id, append([]string{plaintext}, config.Listeners...), config)
		if err != nil {
			return err
		}
		k.Brokers = append(k.Brokers, broker)
	}
	var nodes errgroup.Group
	for _, n := range append([]*KafkaNode{k.controller}, k.Brokers...) {
		nodes.Go(func() error {
			if err := n.format(); err != nil {
				return err
			}
			return n.Start()
		})
	}
	return nodes.Wait()
}

func (k *Kafka) addNode(id int, listeners []string, config KafkaConfig) (*KafkaNode, error) {
	n := &KafkaNode{dir: filepath.Join(k.Dir, strconv.Itoa(id)), addresses: map[string]string{}}
	var urls []string
	for _, listener := range listeners {
		port, err := FreePort()
		if err != nil {
			return nil, err
		}
		n.addresses[listener] = "127.0.0.1:" + strconv.Itoa(port)
		urls = append(urls, listener+"://"+n.addresses[listener])
	}
	role, controller := "broker", k.controller
	if id == controllerID {
		role, controller = "controller", n
	}
	settings := append([]string{
		"process.roles=" + role, "node.id=" + strconv.Itoa(id), "log.dirs=data", "listeners=" + strings.Join(urls, ","),
		"controller.listener.names=" + controlling,
		fmt.Sprintf("controller.quorum.voters=%d@%s", controllerID, controller.addresses[controlling]),
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
	}, kafkaSettings...)
	if err := os.Mkdir(n.dir, 0o700); err != nil {
		return nil, err
	}
	return n, os.WriteFile(filepath.Join(n.dir, "properties"), []byte(strings.Join(append(settings, config.Settings...), "\n")), 0o600)
}

// Addrs lists the brokers' PLAINTEXT listeners.
func (k *Kafka) Addrs() []string { return k.ListenerAddrs(plaintext) }

// ListenerAddrs lists the brokers' addresses for one of the config's Listeners.
func (k *Kafka) ListenerAddrs(listener string) []string {
	addresses := make([]string, len(k.Brokers))
	for i, broker := range k.Brokers {
		addresses[i] = broker.addresses[listener]
	}
	return addresses
}

// Close kills the cluster and deletes its files.
func (k *Kafka) Close() error {
	for _, broker := range k.Brokers {
		broker.Crash()
	}
	if k.controller != nil {
		k.controller.Crash()
	}
	return os.RemoveAll(k.Dir)
}

func (n *KafkaNode) format() error {
	cmd, err := Java(n.dir, "kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", "properties")
	if err != nil {
		return err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's storage: %w\n%s", err, output)
	}
	return nil
}

// Start starts the node, on the same ports as before, unless it is running. A broker then
// serves, but its replicas may have yet to catch up.
func (n *KafkaNode) Start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		return nil
	}
	cmd, err := Java(n.dir, "kafka.Kafka", "properties")
	if err != nil {
		return err
	}
	log := filepath.Join(n.dir, "log")
	earlier, _ := os.ReadFile(log) // none at the first start
	n.process, err = StartProcess(cmd, log, func(context.Context) error {
		// A broker accepts connections long before it answers them.
		if output, _ := os.ReadFile(log); !strings.Contains(string(output[len(earlier):]), "Kafka Server started") {
			return errors.New("its log does not say that it has started")
		}
		return nil
	})
	return err
}

// Signal sends the running node a signal, such as SIGSTOP.
func (n *KafkaNode) Signal(signal os.Signal) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process.cmd.Process.Signal(signal)
}

// Stop shuts the node down in good order. A broker first hands over what it leads.
func (n *KafkaNode) Stop() { n.stop(syscall.SIGTERM) }

// Crash kills the node.
func (n *KafkaNode) Crash() { n.stop(os.Kill) }

func (n *KafkaNode) stop(signal os.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.process.Stop(signal)
	n.process = nil
}
