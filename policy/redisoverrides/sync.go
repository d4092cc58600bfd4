package redisoverrides

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/faultlog"
)

const (
	// batchSize bounds the tenants in one script, since Redis does nothing else meanwhile.
	batchSize = 250
	// sweepInterval is how often a hash that has not changed is checked for what has ended.
	sweepInterval = time.Minute
	// noRevision is one that the hash never has, so it makes a node read everything.
	noRevision = "none"
)

var (
	//go:embed log.lua
	logLua string
	//go:embed read.lua
	readLua string
	//go:embed write.lua
	writeLua string

	readScript  = redis.NewScript(logLua + readLua)
	writeScript = redis.NewScript(logLua + writeLua)

	errConflict = errors.New("other nodes are changing the same override")
)

// syncLocked brings the Set up to date, and then Redis.
func (s *Store) syncLocked(ctx context.Context) error {
	if err := s.refreshLocked(ctx); err != nil {
		return err
	}
	if len(s.plan.updates) == 0 {
		return nil
	}
	// After a conflict, another node is at the same work. The next poll does what it leaves.
	if err := s.repairLocked(ctx); err != nil && !errors.Is(err, errConflict) {
		return err
	}
	return s.refreshLocked(ctx)
}

// repairLocked makes the plan's updates.
func (s *Store) repairLocked(ctx context.Context) error {
	size := batchSize
	if len(s.replica.stored) == 0 {
		// An empty Redis is filled in one step, because a node of the first
		// release would take a part for the whole.
		size = len(s.plan.updates)
	}
	restored := 0
	defer func() {
		if restored > 0 {
			faultlog.OrDefault(s.logger).Warn("tenantlimit: Redis had lost the overrides; they are back", "count", restored)
		}
	}()
	for batch := range slices.Chunk(s.plan.updates, size) {
		if err := s.writeLocked(ctx, batch); err != nil {
			return err
		}
		for _, u := range batch {
			if u.to.Version > u.from.Version && u.to.Version == s.replica.known[u.tenant].Version {
				restored++
			}
		}
		// Reading each batch back keeps this node within reach of the log.
		if err := s.readLocked(ctx); err != nil {
			return err
		}
	}
	return nil
}

// refreshLocked reads what has changed, and gives the Set the result.
func (s *Store) refreshLocked(ctx context.Context) error {
	if err := s.readLocked(ctx); err != nil {
		return err
	}
	if !s.replica.changed && s.now.Sub(s.plan.madeAt).Abs() < sweepInterval {
		return nil
	}
	s.plan = s.replica.plan(s.now)
	return s.policies.ReplaceOverrides(s.plan.overrides)
}

// readLocked follows the log if it can, and otherwise reads the whole hash.
func (s *Store) readLocked(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := readScript.Run(ctx, s.client, []string{s.key}, s.revision).StringSlice()
	if err != nil {
		return err
	}
	micros, err := strconv.ParseInt(reply[0], 10, 64)
	if err != nil {
		return err
	}
	s.now = time.UnixMicro(micros)
	if len(reply) > 1 {
		s.revision = reply[1]
		for change := range slices.Chunk(reply[2:], 3) {
			s.replica.load(change[0], change[1], change[2])
		}
		return nil
	}

	fields, err := s.client.HGetAll(ctx, s.key).Result()
	if err != nil {
		return err
	}
	s.revision = fields[revisionField]
	s.replica.loadAll(fields)
	if len(fields) == 0 {
		// The Set may hold overrides from before this Store, which Redis has lost.
		for _, o := range s.policies.Overrides() {
			if _, known := s.replica.known[o.Tenant]; !known {
				s.replica.remember(o.Tenant, entryFor(o).after(stamp{}, s.now))
			}
		}
	}
	return nil
}

// writeLocked makes all of the updates, or returns errConflict and makes none.
func (s *Store) writeLocked(ctx context.Context, updates []update) error {
	untilMs := s.replica.latestEndMs()
	var tenants []string
	for _, u := range updates {
		untilMs = max(untilMs, u.to.UntilMs)
		tenants = append(tenants, u.tenant, u.from.record, u.from.rawStamp, u.to.record, u.to.encode())
	}
	args := append([]string{s.revision, rand.Text(), strconv.FormatInt(untilMs, 10)}, tenants...)

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := writeScript.Run(ctx, s.client, []string{s.key}, args).Bool()
	if err != nil {
		return err
	}
	if !written {
		// The log would not show a field that was edited by hand.
		s.revision = noRevision
		return errConflict
	}
	return nil
}
