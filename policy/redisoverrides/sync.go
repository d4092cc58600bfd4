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
	"github.com/tenantlimit/tenantlimit/internal/overrideaccess"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	// batchSize bounds the overrides in one script, since Redis does nothing else meanwhile.
	batchSize = 250
	// sweepInterval is how often the overrides that have not changed are checked, since some will have ended.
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

// A remoteHash is what this node knows of one hash in Redis.
type remoteHash struct {
	key string
	// replica is this node's copy of the hash, and what it remembers besides.
	replica *replica
	// revision is that of the copy, or noRevision.
	revision string
	// now is Redis's time at the latest read.
	now time.Time
	// plan is what the replica called for when it was last asked.
	plan plan
}

func (s *Store) hashes() []*remoteHash { return []*remoteHash{s.main, s.rules, s.caps} }

// locate returns the hash that a tenant's shared override belongs in, and its id there.
func (s *Store) locate(tenant string, t policy.Target) (h *remoteHash, id string) {
	switch {
	case t.Cap:
		return s.caps, ruleID(tenant, t)
	case t.Rule == "" && t.Key == "":
		return s.main, tenant
	default:
		return s.rules, ruleID(tenant, t)
	}
}

// syncLocked brings the Set up to date, and then Redis.
func (s *Store) syncLocked(ctx context.Context) error {
	if err := s.refreshLocked(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.hashes(), func(h *remoteHash) bool { return len(h.plan.updates) > 0 }) {
		return nil
	}
	for _, h := range s.hashes() {
		// After a conflict, another node is at the same work. The next poll does what it leaves.
		if err := s.repairLocked(ctx, h); err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
	return s.refreshLocked(ctx)
}

// repairLocked makes the plan's updates.
func (s *Store) repairLocked(ctx context.Context, h *remoteHash) error {
	restored := 0
	defer func() {
		if restored > 0 {
			faultlog.OrDefault(s.logger).Warn("tenantlimit: Redis had lost the overrides; they are back", "count", restored)
		}
	}()
	for batch := range slices.Chunk(h.plan.updates, batchSize) {
		if err := s.writeLocked(ctx, h, batch); err != nil {
			return err
		}
		for _, u := range batch {
			if u.to.Version > u.from.Version && u.to.Version == h.replica.known[u.id].Version {
				restored++
			}
		}
		// Reading each batch back keeps this node within reach of the log.
		if err := s.readLocked(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// refreshLocked reads what has changed, and gives the Set the result.
func (s *Store) refreshLocked(ctx context.Context) error {
	hashes := s.hashes()
	for _, h := range hashes {
		if err := s.readLocked(ctx, h); err != nil {
			return err
		}
	}
	sweep := s.main.now.Sub(s.sweptAt).Abs() >= sweepInterval
	var overrides, absent []policy.Override
	for _, h := range hashes {
		if sweep {
			h.replica.reviewAll()
		}
		h.plan = h.replica.plan(h.now)
		overrides = append(overrides, h.plan.overrides...)
		absent = append(absent, h.plan.absent...)
	}

	if sweep {
		s.sweptAt = s.main.now
		return s.policies.ReplaceOverrides(overrides)
	}
	if err := overrideaccess.Of(s.policies).Merge(overrides); err != nil {
		return err
	}
	for _, o := range absent {
		s.policies.ClearOverride(o.Tenant, "", o.Target())
	}
	return nil
}

// readLocked follows the log if it can, and otherwise reads the whole hash.
func (s *Store) readLocked(ctx context.Context, h *remoteHash) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	reply, err := readScript.Run(ctx, s.client, []string{h.key}, h.revision).StringSlice()
	if err != nil {
		return err
	}
	micros, err := strconv.ParseInt(reply[0], 10, 64)
	if err != nil {
		return err
	}
	h.now = time.UnixMicro(micros)
	if len(reply) > 1 {
		h.revision = reply[1]
		for change := range slices.Chunk(reply[2:], 3) {
			h.replica.load(change[0], change[1], change[2])
		}
		return nil
	}

	fields, err := s.client.HGetAll(ctx, h.key).Result()
	if err != nil {
		return err
	}
	h.revision = fields[revisionField]
	h.replica.loadAll(fields)
	if len(fields) == 0 {
		// The Set may hold overrides from before this Store, which Redis has lost.
		for _, o := range s.policies.Overrides() {
			home, id := s.locate(o.Tenant, o.Target())
			if _, known := h.replica.known[id]; home == h && !known && !o.ThisNode {
				h.replica.remember(id, entryFor(o).after(stamp{}, h.now))
			}
		}
	}
	return nil
}

// writeLocked makes all of the updates, or returns errConflict and makes none.
func (s *Store) writeLocked(ctx context.Context, h *remoteHash, updates []update) error {
	untilMs := h.replica.latestEndMs
	var values []string
	for _, u := range updates {
		untilMs = max(untilMs, u.to.UntilMs)
		values = append(values, u.id, u.from.record, u.from.rawStamp, u.to.record, u.to.encode())
	}
	args := append([]string{h.revision, rand.Text(), strconv.FormatInt(untilMs, 10)}, values...)

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	written, err := writeScript.Run(ctx, s.client, []string{h.key}, args).Bool()
	if err != nil {
		return err
	}
	if !written {
		// The log would not show a field that was edited by hand.
		h.revision = noRevision
		return errConflict
	}
	return nil
}
