package redisoverrides

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy"
)

var start = time.UnixMilli(1_900_000_000_000)

func hourly(tenant string, limit int64, lasts time.Duration) policy.Override {
	return policy.Override{Tenant: tenant, Budget: policy.PerHour(limit), Reason: "launch", By: "ops", Until: start.Add(lasts)}
}

// A hash has the fields that Redis would hold.
type hash map[string]string

func (h hash) apply(updates ...update) {
	for _, u := range updates {
		h[recordPrefix+u.id], h[stampPrefix+u.id] = u.to.record, u.to.encode()
	}
	maps.DeleteFunc(h, func(_, value string) bool { return value == "" })
}

// write makes a change as r's node would. The empty entry is a clear.
func (h hash) write(r *replica, tenant string, e entry) {
	r.loadAll(h)
	h.apply(r.change(tenant, e, start))
	r.loadAll(h)
}

// poll has r read and repair the hash, and returns the overrides that are then in force.
func (h hash) poll(t *testing.T, r *replica, elapsed time.Duration) []policy.Override {
	t.Helper()
	r.loadAll(h)
	h.apply(r.plan(start.Add(elapsed)).updates...)
	r.loadAll(h)
	settled := r.plan(start.Add(elapsed))
	require.Empty(t, settled.updates, "one repair is enough")
	return settled.overrides
}

func TestARecordKeepsEveryKindOfBudget(t *testing.T) {
	for _, b := range []policy.Budget{
		policy.Budget{}.WithLimit(0), policy.Budget{}.WithWindow(36 * time.Hour), policy.Per(1e12, 1500*time.Microsecond), policy.Unlimited(),
	} {
		want := hourly("acme", 1, time.Hour)
		want.Budget = b
		got, err := decode(mainTarget("acme"), encode(want))
		require.NoError(t, err)
		assert.True(t, want.Equal(got), "%+v came back as %+v", want, got)
	}
	assert.JSONEq(t, `{"limit":9,"window":"1h","reason":"launch","by":"ops","until_ms":1900003600000}`, encode(hourly("acme", 9, time.Hour)))
}

func TestAReplicaRepairsAnOldSnapshot(t *testing.T) {
	h, r := hash{}, newReplica(mainTarget)
	h.write(r, "cleared", entryFor(hourly("cleared", 0, time.Hour)))
	h.write(r, "raised", entryFor(hourly("raised", 0, time.Hour)))
	snapshot := maps.Clone(h)
	raised := hourly("raised", 100, time.Hour)
	h.write(r, "cleared", entry{})
	h.write(r, "raised", entryFor(raised))

	for _, lost := range []hash{snapshot, {}} {
		assert.Equal(t, []policy.Override{raised}, lost.poll(t, r, 0))
		assert.Equal(t, h, lost)
	}
}

func TestARecordWithNoStampIsOlderThanAnyChange(t *testing.T) {
	stored, r := hourly("acme", 1, time.Hour), newReplica(mainTarget)
	h := hash{"t:acme": encode(stored)}
	snapshot := maps.Clone(h)
	assert.Equal(t, []policy.Override{stored}, h.poll(t, r, 0))
	assert.Equal(t, []policy.Override{stored}, hash{}.poll(t, r, 0), "it survives a loss")

	h.write(r, "acme", entry{})
	assert.Empty(t, snapshot.poll(t, r, 0))
}

func TestAnUpdateIsPlannedUntilTheHashHasIt(t *testing.T) {
	h, r := hash{}, newReplica(mainTarget)
	h.write(r, "acme", entryFor(hourly("acme", 1, time.Hour)))
	r.loadAll(hash{})
	for range 2 {
		require.Len(t, r.plan(start).updates, 1)
	}
	r.load("acme", h["t:acme"], h["s:acme"])
	assert.Empty(t, r.plan(start).updates)
	assert.Zero(t, r.plan(start), "nothing is left to review")
}

func TestATombstoneOutlastsTheOverrideThatItReplaced(t *testing.T) {
	h, r := hash{}, newReplica(mainTarget)
	h.write(r, "acme", entryFor(hourly("acme", 0, 48*time.Hour)))
	h.write(r, "acme", entryFor(hourly("acme", 5, time.Minute)))

	assert.Empty(t, h.poll(t, r, 48*time.Hour+grace))
	assert.NotContains(t, h, "t:acme")
	assert.Contains(t, h, "s:acme")
	assert.Empty(t, h.poll(t, r, 48*time.Hour+grace+time.Millisecond))
	assert.Empty(t, h)
}

func TestAnUnreadableRecordIsReportedAndLeftAlone(t *testing.T) {
	for _, record := range []string{"{", `{"limit":1,"window":"soon"}`, `{"limit":-1,"reason":"r","by":"ops","until_ms":1}`} {
		r := newReplica(mainTarget)
		r.loadAll(hash{"t:acme": record})
		p := r.plan(start)
		require.ErrorContains(t, r.fault(), `tenant "acme" is unreadable`)
		assert.Empty(t, p.overrides)
		assert.Empty(t, p.updates)
	}
}
