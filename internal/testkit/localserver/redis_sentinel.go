package localserver

import "fmt"

// SentinelMaster is the name under which a sentinel watches its master.
const SentinelMaster = "main"

// StartSentinel starts a sentinel that watches the master on a loopback port, with further
// lines for its file such as "requirepass secret". It decides on a failover alone, once
// the master has been silent for a second.
func StartSentinel(masterPort int, config ...string) (*Redis, error) {
	return startRedis(append([]string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", SentinelMaster, masterPort),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", SentinelMaster),
		fmt.Sprintf("sentinel failover-timeout %s 5000", SentinelMaster),
	}, config...), []string{"--sentinel"})
}
