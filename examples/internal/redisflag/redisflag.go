// Package redisflag gives the example programs their -redis and -leases flags.
package redisflag

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// Flags say where usage is counted. The zero value means memory.
type Flags struct {
	// Addr is host:port or a URL. Do not print it, since it may hold a password.
	Addr   string
	Leases bool
}

// Register adds the flags to set.
func (f *Flags) Register(set *flag.FlagSet) {
	set.StringVar(&f.Addr, "redis", "", "count in the Redis at this `address`, host:port or a redis:// URL (default: in memory)")
	set.BoolVar(&f.Leases, "leases", false, "with -redis, spend busy budgets of 200 or more with fewer round trips")
}

// Client returns nil if the flags ask for memory. It does not wait for Redis,
// which need not be up.
func (f Flags) Client() (*redis.Client, error) {
	if f.Addr == "" {
		if f.Leases {
			return nil, errors.New("-leases needs -redis")
		}
		return nil, nil
	}
	options, ok := parse(f.Addr)
	if !ok {
		// The parsers' own errors quote the value, password and all.
		return nil, errors.New("-redis must be host:port or redis://[user:password@]host[:port][/db][?option=value], " +
			"with any punctuation in the password percent-encoded")
	}
	options.ContextTimeoutEnabled = true
	// go-redis logs every failed dial, and the limiter already reports an outage.
	logging.Disable()
	return redis.NewClient(options), nil
}

func parse(addr string) (_ *redis.Options, ok bool) {
	if !strings.Contains(addr, "://") {
		_, port, splitErr := net.SplitHostPort(addr)
		_, portErr := strconv.ParseUint(port, 10, 16)
		return &redis.Options{Addr: addr}, splitErr == nil && portErr == nil && !strings.Contains(addr, "@")
	}
	// A bare # in a password would leave the part before it to be read as the address.
	if u, err := url.Parse(addr); err != nil || u.Fragment != "" {
		return nil, false
	}
	options, err := redis.ParseURL(addr)
	return options, err == nil
}

// Store returns a store on client, with leases if the flags ask for them.
func (f Flags) Store(client *redis.Client, opts ...redisstore.Option) (*redisstore.Store, error) {
	if f.Leases {
		opts = append([]redisstore.Option{redisstore.WithLeases()}, opts...)
	}
	return redisstore.New(client, opts...)
}

// Describe names the store behind what Client returned. It leaves out credentials.
func (f Flags) Describe(client *redis.Client) string {
	if client == nil {
		return "memory"
	}
	text := "Redis at " + client.Options().Addr
	if db := client.Options().DB; db != 0 {
		text += fmt.Sprintf(", database %d", db)
	}
	if f.Leases {
		text += ", with leases for limits of 200 or more"
	}
	return text
}
