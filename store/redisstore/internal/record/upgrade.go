package record

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/format1"
	"github.com/tenantlimit/tenantlimit/store"
)

// The first format kept a period's total in its quota's key. Nodes that use that format may still be writing.
// So an import does not add: it raises separate, imported rows to the totals that it finds, which is safe to
// repeat.
//
// PREFIX:record1:{upgrade} is a hash of Unix times by Redis's clock: "quiet" since when imports have changed
// nothing, "found" when one last saw an old key, "next" for the next one in the background, and "done".
const (
	// Imports end once they have found no old key for emptyFor, or no change in any for unchangedFor.
	emptyFor     = time.Hour
	unchangedFor = 7 * 24 * time.Hour
	// pinFor is how long an imported total keeps its span. See pinSpans.
	pinFor = 60 * 24 * time.Hour
)

// reuseOfImport says for how long lists reuse an import that took so long. It keeps frequent lists from scanning all the time.
func reuseOfImport(took time.Duration) time.Duration {
	if took <= 500*time.Millisecond {
		return 0
	}
	return 10 * took
}

var (
	//go:embed import.lua
	importLua string

	importRows = redis.NewScript(rowsLua + importLua)

	// startImport returns whether to import, and whether old keys were ever found. ARGV[1] is the least time between imports, or 0.
	startImport = redis.NewScript(`
local done, found, due = unpack(redis.call('HMGET', KEYS[1], 'done', 'found', 'next'))
local now, every = tonumber(redis.call('TIME')[1]), tonumber(ARGV[1])
local wait = (tonumber(due) or 0) - now
if done then return { 'done', '' } end
if every > 0 then
  if wait > 0 and wait <= every then return { 'wait', '' } end
  redis.call('HSET', KEYS[1], 'next', now + every)
end
return { 'go', found or '' }`)

	// endImport's arguments are whether old keys were found, whether rows changed, and how long imports must
	// change nothing before they stop.
	endImport = redis.NewScript(`
local now, quiet = tonumber(redis.call('TIME')[1]), tonumber(redis.call('HGET', KEYS[1], 'quiet'))
if ARGV[1] == '1' then redis.call('HSET', KEYS[1], 'found', now) end
if ARGV[2] == '1' or not quiet or quiet > now then
  redis.call('HSET', KEYS[1], 'quiet', now)
elseif now - quiet > tonumber(ARGV[3]) then
  redis.call('HSET', KEYS[1], 'done', now)
end
return {}`)
)

// upgrade is what this node knows of the imports.
type upgrade struct {
	reuseOf func(took time.Duration) time.Duration // Only tests change it from reuseOfImport.

	turn      turn // It guards the rest.
	done      bool
	began     int64 // when the last complete import began, by the record's clock
	goodUntil time.Time
}

func (r *Record) upgradeKey() []string { return []string{r.prefix + ":record1:{upgrade}"} }

func (r *Record) importInBackground(ctx context.Context) error {
	_, err := r.importIfDue(ctx, importEvery)
	return err
}

// importForList returns the time before which all that old nodes served is in the record.
func (r *Record) importForList(ctx context.Context) (until int64, err error) {
	err = retry(ctx, func() (err error) {
		until, err = r.importIfDue(ctx, 0)
		return err
	})
	return until, err
}

func (r *Record) importIfDue(ctx context.Context, every time.Duration) (until int64, err error) {
	u := &r.upgrade
	if err := u.turn.take(ctx); err != nil {
		return 0, err
	}
	defer u.turn.release()
	if u.done {
		return math.MaxInt64, nil
	}
	if time.Now().Before(u.goodUntil) {
		return u.began, nil
	}

	words, err := r.run(ctx, startImport, r.upgradeKey(), int(every.Seconds()))
	if err != nil {
		return 0, err
	}
	verdict, foundBefore := words[0], words[1] != ""
	if verdict != "go" {
		u.done = verdict == "done"
		return math.MaxInt64, nil
	}

	began, timer := r.now().UnixMilli(), time.Now()
	job := importJob{record: r}
	err = r.scanOldKeys(ctx, job.importKeys)
	if errors.Is(err, errNoScan) && !foundBefore {
		return math.MaxInt64, nil // The first format's ACL allowed SCAN, so this is a new installation.
	}
	if err != nil {
		return 0, fmt.Errorf("importing the totals of the first format: %w", err)
	}
	quiet := emptyFor
	if job.found {
		quiet = unchangedFor
	}
	// If this fails, as it does when Redis is full, the imports only go on for longer.
	_, _ = r.run(ctx, endImport, r.upgradeKey(), flag(job.found), flag(job.changed), int(quiet.Seconds()))

	if !job.found {
		began = math.MaxInt64
	}
	u.began = began
	u.goodUntil = time.Now().Add(u.reuseOf(time.Since(timer)))
	return began, nil
}

type importJob struct {
	record         *Record
	found, changed bool
}

// An oldTotal is one period of a key in the first format.
type oldTotal struct {
	key    string
	period store.Period
	row    store.Row
}

func (j *importJob) readKeys(ctx context.Context, keys []string) (totals []oldTotal, _ error) {
	pipe, values := j.record.client.Pipeline(), make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		values[i] = pipe.Get(ctx, key)
	}
	_, _ = pipe.Exec(ctx) // Each command has its own error.

	for i, cmd := range values {
		value, err := cmd.Bytes()
		if errors.Is(err, redis.Nil) {
			continue
		}
		if err != nil {
			return nil, err
		}
		period, rows, whole := parseOldValue(value)
		if !whole {
			// The part is left out, since it may hold a key's value.
			counter := keys[i][:strings.LastIndexByte(strings.TrimSuffix(keys[i], oldSuffix), ':')]
			return nil, fmt.Errorf("a key that starts with %q is corrupt: delete it", counter)
		}
		for _, row := range rows {
			totals = append(totals, oldTotal{key: keys[i], period: period, row: row})
		}
	}
	return totals, nil
}

// pinSpans gives each total the kind of period and the end that it had when it was first imported. Those are
// kept in KEY:START. When a plan changes, an old node changes both but keeps the usage, which would otherwise
// be imported into a second row.
func (j *importJob) pinSpans(ctx context.Context, totals []oldTotal) error {
	pipe, pins := j.record.client.Pipeline(), make([]*redis.StatusCmd, len(totals))
	for i, t := range totals {
		key, value := fmt.Sprint(t.key, ":", t.row.Start.Unix()), fmt.Sprint(int(t.period), t.row.End.Unix())
		pins[i] = pipe.SetArgs(ctx, key, value, redis.SetArgs{Mode: "NX", Get: true, TTL: pinFor})
	}
	_, _ = pipe.Exec(ctx) // Each command has its own error.

	for i, cmd := range pins {
		pin, err := cmd.Result()
		if errors.Is(err, redis.Nil) {
			continue
		}
		var end int64
		if err == nil {
			_, err = fmt.Sscan(pin, &totals[i].period, &end)
		}
		if err != nil {
			return err
		}
		totals[i].row.End = time.Unix(end, 0).UTC()
	}
	return nil
}

func (j *importJob) importKeys(ctx context.Context, keys []string) error {
	j.found = true
	totals, err := j.readKeys(ctx, keys)
	if err != nil {
		return err
	}
	if err := j.pinSpans(ctx, totals); err != nil {
		return err
	}
	var changes [laneCount][]*change
	for _, t := range totals {
		id, month := appendRowID(nil, &t.row), store.MonthOf(format1.LastDay(t.row.Start, t.row.End))
		lane, at := locate(id, book{month: month, period: t.period, split: t.row.Part != ""})
		changes[lane] = append(changes[lane], &change{at: at, id: string(id) + importedMark, units: t.row.Used})
	}

	for i, l := range j.record.lanes {
		sortByPage(changes[i])
		for some := range slices.Chunk(changes[i], batchRows) {
			keys, args := l.appendPages(nil, some)
			words, err := j.record.run(ctx, importRows, keys, args...)
			if err != nil {
				return err
			}
			j.changed = j.changed || words[0] == "1"
		}
	}
	return nil
}

// parseOldValue reads twelve little-endian doubles and a label. They are the kind of period and the key's expiry, and then
// the start, end, used, reserved and generation of the current period and of the last. Times are in microseconds.
func parseOldValue(value []byte) (period store.Period, rows []store.Row, whole bool) {
	const doubles = 12
	if len(value) < 8*doubles {
		return 0, nil, false
	}
	number := func(i int) int64 { return int64(math.Float64frombits(binary.LittleEndian.Uint64(value[8*i:]))) }
	label, err := url.ParseQuery(string(value[8*doubles:]))
	if err != nil || number(0) < int64(store.Hour) || number(0) > int64(store.Year) {
		return 0, nil, false
	}
	period = store.Period(number(0)) //nolint:gosec // It has been checked.
	// These are the quotas of Limiter.Take, which are not billed.
	if part := label.Get("p"); part == ":key" || part == ":shared:key" {
		return period, nil, true
	}
	for _, at := range []int{2, 7} {
		row := store.Row{Group: label.Get("g"), Name: label.Get("n"), Part: label.Get("p"), Used: number(at + 2)}
		row.Start, row.End = time.UnixMicro(number(at)).UTC(), time.UnixMicro(number(at+1)).UTC()
		if row.Used > 0 {
			rows = append(rows, row)
		}
	}
	return period, rows, true
}
