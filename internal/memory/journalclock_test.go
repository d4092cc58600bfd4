package memory_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
)

const oneDay = 24 * time.Hour

var perDay = []store.Counter{{Name: "daily", Limit: 100, Window: oneDay, Cost: 1, Algorithm: store.Exact}}

// A machine runs one store after another on the same log. Its date can be set apart from the passing of time.
type machine struct {
	t       *testing.T
	date    time.Time
	log     []byte
	store   *store.Memory
	journal *memory.Journal
}

// onMachine runs a test on a machine whose store has started.
func onMachine(t *testing.T, name string, test func(t *testing.T, m *machine)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			m := &machine{t: t, date: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)}
			m.start()
			defer m.crash()
			test(t, m)
		})
	})
}

func (m *machine) start() {
	var err error
	m.store, err = store.NewMemory(store.WithClock(func() time.Time { return m.date }))
	require.NoError(m.t, err)
	m.journal = memory.Of(m.store).Follow(time.Minute)
	require.NoError(m.t, m.journal.Restore(m.log))
	m.save()
}

func (m *machine) save() {
	m.log = m.journal.AppendChanges(m.log)
	synctest.Wait()
}

func (m *machine) crash() { require.NoError(m.t, m.store.Close()) }

// restart closes the store, and opens it at a date that is so much later.
func (m *machine) restart(later time.Duration) {
	m.save()
	m.crash()
	m.pass(later)
	m.start()
}

func (m *machine) pass(d time.Duration) { m.date = m.date.Add(d) }

func (m *machine) setDate(by time.Duration) {
	m.date = m.date.Add(by)
	memory.Of(m.store).ShiftEpoch(by)
}

func (m *machine) take(tenant string) {
	require.NoError(m.t, m.store.Take(m.t.Context(), tenant, perDay, make([]store.Result, 1)))
	m.save()
}

func (m *machine) used(tenant string) int {
	results := make([]store.Result, 1)
	require.NoError(m.t, m.store.Peek(m.t.Context(), tenant, perDay, results))
	synctest.Wait()
	return int(perDay[0].Limit - results[0].Remaining)
}

// expiresIn checks that acme's one unit lasts for so long, give or take a margin, across restarts.
func (m *machine) expiresIn(left, margin time.Duration) {
	m.t.Helper()
	m.restart(0)
	m.pass(left - margin - time.Second)
	assert.Equal(m.t, 1, m.used("acme"), "just before its window ends")
	m.pass(2*margin + time.Second)
	assert.Zero(m.t, m.used("acme"), "as its window ends")
	m.restart(0)
	assert.Zero(m.t, m.used("acme"), "after another restart")
}

func TestAStopCountsThoughTheDateIsSetBySeconds(t *testing.T) {
	for _, stop := range []time.Duration{0, 2 * time.Second, 9 * time.Hour, 3 * oneDay} {
		for _, step := range []time.Duration{0, 5 * time.Second, -5 * time.Second} {
			for _, when := range []string{"before a close", "before a crash", "while closed"} {
				onMachine(t, fmt.Sprint(stop, " stop, set by ", step, " ", when), func(t *testing.T, m *machine) {
					m.take("acme")
					m.pass(time.Hour)
					m.take("other")
					switch when {
					case "before a close":
						m.setDate(step)
						m.restart(stop)
					case "before a crash":
						m.setDate(step)
						m.crash()
						m.pass(stop)
						m.start()
					default:
						m.restart(stop + step)
					}
					if stop > oneDay {
						assert.Zero(t, m.used("acme"))
						return
					}
					m.expiresIn(oneDay-time.Hour-stop, step.Abs())
				})
			}
		}
	}
}

func TestSettingTheDateDuringARunMovesNoWindow(t *testing.T) {
	for _, by := range []time.Duration{5 * time.Second, 30 * time.Minute, time.Hour, 400 * oneDay} {
		for _, steps := range [][]time.Duration{{by}, {-by}, {by, -by}, {-by, by}} {
			onMachine(t, fmt.Sprint(steps), func(_ *testing.T, m *machine) {
				m.take("acme")
				m.pass(5 * time.Minute)
				for _, step := range steps {
					m.setDate(step)
					m.save()
				}
				m.expiresIn(oneDay-5*time.Minute, 0)
			})
		}
	}
}

func TestAStopCountsInFullAfterTheDateIsCorrectedDuringARun(t *testing.T) {
	for _, by := range []time.Duration{5 * time.Second, -5 * time.Second, -30 * time.Minute, 3 * time.Hour, -400 * oneDay} {
		onMachine(t, by.String(), func(_ *testing.T, m *machine) {
			m.take("acme")
			m.setDate(by)
			m.restart(9 * time.Hour)
			m.expiresIn(15*time.Hour, 0)
		})
	}
}

func TestAResetStandsIfTheDateIsSetBackBySecondsAfterALongStop(t *testing.T) {
	onMachine(t, "overnight", func(t *testing.T, m *machine) {
		m.take("acme")
		m.pass(20 * time.Hour)
		m.take("acme")
		m.restart(9 * time.Hour)
		require.Equal(t, 1, m.used("acme"))
		require.NoError(t, m.store.Reset(t.Context(), "acme", perDay))
		m.restart(-5 * time.Second)
		assert.Zero(t, m.used("acme"))
	})
}

func TestUsageUnderAWrongDateKeepsItsAge(t *testing.T) {
	onMachine(t, "400 days ahead", func(t *testing.T, m *machine) {
		m.take("before")
		m.restart(400 * oneDay)
		m.take("expired")
		m.pass(10 * time.Hour)
		m.take("acme")
		m.restart(20 * time.Hour)
		m.take("other")
		m.restart(-400 * oneDay)
		assert.Zero(t, m.used("expired"))
		m.restart(0)
		assert.Zero(t, m.used("expired"), "its record is still in the log")
		m.expiresIn(4*time.Hour, 0)
	})
}

func TestManyLongStopsKeepOneCopyOfTheWindows(t *testing.T) {
	onMachine(t, "each longer than the last", func(t *testing.T, m *machine) {
		var sizes []int
		for run := range 30 {
			for tenant := range 50 {
				m.take(fmt.Sprintf("%02d/%02d", run, tenant))
			}
			m.restart(2*oneDay + time.Duration(run)*time.Hour)
			m.log = nil
			for record := range m.journal.All() {
				m.log = append(m.log, record...)
			}
			sizes = append(sizes, len(m.log))
		}
		assert.InEpsilon(t, sizes[0], sizes[len(sizes)-1], 0.1)
	})
}
