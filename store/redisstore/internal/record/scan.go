package record

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	oldSuffix = ":period"
	// scanCount is how many keys Redis looks at in one step, which takes it well under a millisecond.
	scanCount = 500
	// scanChunk is how many old keys are imported together.
	scanChunk = 1000
)

var (
	errNoScan = errors.New("the ACL must allow SCAN until the upgrade is over")

	globCharacter = regexp.MustCompile(`[\\*?\[\]]`)

	// scanByKey scans the server that holds KEYS[1]. It returns the keys and then the cursor, or nothing if SCAN is denied.
	scanByKey = redis.NewScript(`
local reply = redis.pcall('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3])
if reply.err then return {} end
table.insert(reply[2], reply[1])
return reply[2]`)
)

// A server is a primary, as a client and a key that it routes there.
type server struct {
	client redis.Scripter
	key    string
}

// scanOldKeys passes on every key of the first format that holds a period. It may give one twice.
func (r *Record) scanOldKeys(ctx context.Context, use func(context.Context, []string) error) error {
	servers, err := r.primaries(ctx)
	if err != nil {
		return err
	}
	pattern := globCharacter.ReplaceAllString(r.prefix, `\$0`) + ":v1:{@*}:*:*" + oldSuffix
	for _, s := range servers {
		var keys []string
		for cursor, more := "0", true; more; {
			words, err := scanByKey.Run(ctx, s.client, []string{s.key}, cursor, pattern, scanCount).StringSlice()
			if err != nil {
				return err
			}
			if len(words) == 0 {
				return errNoScan
			}
			last := len(words) - 1
			keys, cursor = append(keys, words[:last]...), words[last]
			more = cursor != "0"
			if len(keys) >= scanChunk || len(keys) > 0 && !more {
				if err := use(ctx, keys); err != nil {
					return err
				}
				keys = keys[:0]
			}
		}
	}
	return nil
}

func (r *Record) primaries(ctx context.Context) (servers []server, err error) {
	anyKey := r.upgradeKey()[0]
	switch client := r.client.(type) {
	case *redis.Client:
		return []server{{client, anyKey}}, nil
	case ring:
		var mu sync.Mutex
		err = client.ForEachShard(ctx, func(_ context.Context, shard *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			servers = append(servers, server{shard, anyKey})
			return nil
		})
		return servers, err
	}

	// The client is a Cluster's, or a wrapper that does not say what it is. Only a Cluster lists its slots.
	ranges, err := r.client.ClusterSlots(ctx).Result()
	_, refused := errors.AsType[redis.Error](err)
	if _, isCluster := r.client.(*redis.ClusterClient); refused && !isCluster {
		return []server{{r.client, anyKey}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("listing the Cluster's servers: %w", err)
	}
	// The widest range is the least likely to be the one that is moving.
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return (b.End - b.Start) - (a.End - a.Start) })
	seen := map[string]bool{}
	for _, slots := range ranges {
		if len(slots.Nodes) > 0 && !seen[slots.Nodes[0].Addr] {
			seen[slots.Nodes[0].Addr] = true
			servers = append(servers, server{r.client, r.prefix + ":record1:{" + tagIn(slots) + "}"})
		}
	}
	return servers, nil
}

// tagIn returns a hash tag whose slot is in the range.
func tagIn(slots redis.ClusterSlot) string {
	for n := 0; ; n++ {
		tag := strconv.Itoa(n)
		if slot := slotOf(tag); slots.Start <= slot && slot <= slots.End {
			return tag
		}
	}
}

// slotOf is the Cluster specification's CRC16, modulo the number of slots.
func slotOf(tag string) int {
	var crc uint16
	for _, c := range []byte(tag) {
		crc ^= uint16(c) << 8
		for range 8 {
			carry := crc&0x8000 != 0
			crc <<= 1
			if carry {
				crc ^= 0x1021
			}
		}
	}
	return int(crc % 16384)
}
