package localserver

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

const clusterSlots = 16384

// RedisCluster is a throwaway Redis Cluster. A node counts as failed after a second of silence.
type RedisCluster struct {
	// Masters have equal ranges of slots, in order. Replicas[i] starts as the replica of Masters[i].
	Masters, Replicas []*Redis

	nodes []clusterNode
}

type clusterNode struct {
	*Redis
	id  string
	bus int // port
}

// StartRedisCluster starts a cluster in which the first masters have a replica each, with
// further arguments for every node. It returns once the cluster takes writes and could fail over.
func StartRedisCluster(masters, replicas int, args ...string) (*RedisCluster, error) {
	c := &RedisCluster{}
	for i := range masters + replicas {
		node, err := c.startNode(args)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		if i < masters {
			c.Masters = append(c.Masters, node)
		} else {
			c.Replicas = append(c.Replicas, node)
		}
	}
	if err := c.form(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *RedisCluster) startNode(args []string) (*Redis, error) {
	bus, err := FreePort()
	if err != nil {
		return nil, err
	}
	server, err := StartRedis(append([]string{
		"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(bus), "--cluster-announce-ip", "127.0.0.1",
		"--cluster-node-timeout", "1000", "--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
	}, args...)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	id, err := server.ask(ctx, "CLUSTER MYID")
	c.nodes = append(c.nodes, clusterNode{server, id, bus})
	return server, err
}

func (c *RedisCluster) form() (err error) {
	await := func(node clusterNode, command, want string) {
		if err == nil {
			err = node.Await(command, want)
		}
	}
	n := len(c.Masters)
	for i, node := range c.nodes {
		await(node, fmt.Sprint("CLUSTER SET-CONFIG-EPOCH ", i+1), "OK")
		if i < n {
			await(node, fmt.Sprintf("CLUSTER ADDSLOTSRANGE %d %d", i*clusterSlots/n, (i+1)*clusterSlots/n-1), "OK")
		}
		for _, other := range c.nodes[:i] {
			await(node, fmt.Sprintf("CLUSTER MEET 127.0.0.1 %d %d", other.Port, other.bus), "OK")
		}
	}
	for i, replica := range c.nodes[n:] {
		await(replica, "CLUSTER REPLICATE "+c.nodes[i].id, "OK")
		await(replica, "INFO replication", "master_link_status:up")
		for _, voter := range c.nodes {
			await(voter, "CLUSTER NODES", "slave "+c.nodes[i].id)
		}
	}
	for _, node := range c.nodes {
		await(node, "CLUSTER INFO", fmt.Sprint("cluster_slots_ok:", clusterSlots))
		await(node, "CLUSTER INFO", "cluster_state:ok")
	}
	return err
}

// Close stops the nodes and deletes their files.
func (c *RedisCluster) Close() (err error) {
	for _, node := range c.nodes {
		err = errors.Join(err, node.Close())
	}
	return err
}
