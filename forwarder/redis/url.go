package redis

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// No error here quotes the URL or passes on go-redis's error, since any piece of a
// malformed URL may belong to a password.

const (
	serverForm   = "redis://user:password@host:port/db"
	sentinelForm = "redis+sentinel://host:port/db?addr=host:port&master_name=name"
	clusterForm  = "redis+cluster://user:password@host:port?addr=host:port"
)

var (
	errOptions = errors.New("the URL has an unknown option, a wrong value for one, or an addr that is not host:port")

	databasePath = regexp.MustCompile(`^/?\d*$`)
)

// parseURL chooses the backend by the URL's scheme. The config has its defaults.
func parseURL(raw string, config Config) (opener, error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	transport, mode, _ := strings.Cut(strings.ToLower(scheme), "+")
	plain := transport + "://" + rest
	switch {
	case mode == "sentinel":
		return parseSentinel(plain, config)
	case mode != "" && mode != "cluster":
		return nil, errors.New("the URL's scheme is not redis, redis+sentinel or redis+cluster, or one of those with rediss")
	case config.SentinelUsername != "" || config.SentinelPassword != "":
		return nil, errors.New("a sentinel username or password needs a URL of the form " + sentinelForm)
	case mode == "cluster":
		return parseCluster(plain, config)
	}
	return parseServer(raw, config)
}

func malformed(form string) error {
	return fmt.Errorf("the URL is not of the form %s, with special characters percent-encoded and valid options", form)
}

// parseSeeds reads the URL of a Sentinel set or a Cluster. It refuses what go-redis would
// ignore, replace with localhost, or panic over.
func parseSeeds(raw, form string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || (u.Scheme != "redis" && u.Scheme != "rediss") || u.Hostname() == "" || strings.Contains(raw, "#") {
		return nil, malformed(form)
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, malformed(form)
	}
	if strings.Contains(u.Host+strings.Join(options["addr"], ""), ",") {
		return nil, errors.New("the URL has addresses with commas between them: give each further one an option of its own, as in " + form)
	}
	for _, name := range []string{"read_only", "replica_only", "route_by_latency", "route_randomly"} {
		if options.Has(name) {
			return nil, fmt.Errorf("the URL's option %s is for reading from replicas: remove it", name)
		}
	}
	return u, nil
}

// hasOption reports whether a URL can be read and has the option.
func hasOption(raw, name string) bool {
	u, err := url.Parse(raw)
	return err == nil && u.Query().Has(name)
}
