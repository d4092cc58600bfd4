package ledger

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

// The rules of a history's policy. "tokens" has that unit, and "user" is split by key.
var billedRules = []string{"main", "tokens", "user"}

// A tariff is one budget. With no period, it has a rolling window.
type tariff struct {
	limit  int64
	period policy.Period
}

func (t tariff) String() string {
	if t.period == "" {
		return fmt.Sprintf("limit: %d, window: 30s", t.limit)
	}
	return fmt.Sprintf("limit: %d, period: %s", t.limit, t.period)
}

// A layer has a tariff for each of billedRules, and a calendar.
type layer struct {
	tariffs      map[string]tariff
	zone, anchor string
	shadow       bool
}

// A priceList is a history's policy. Its plan "vip" is unlimited, and so records as the default does.
type priceList struct {
	base, pro     layer
	tokensPerUser bool
}

func (p priceList) String() string {
	split := ""
	if p.tokensPerUser {
		split = ", per: key, key: user"
	}
	write := func(l layer) string {
		tokens := fmt.Sprintf("{name: tokens, unit: tokens, reserve: %d, %v%s}", reserve, l.tariffs["tokens"], split)
		user := fmt.Sprintf("{name: user, per: key, key: user, %v}", l.tariffs["user"])
		return fmt.Sprintf("{%v, zone: %s, anchor: %s, shadow: %t, rules: [%s, %s]}", l.tariffs["main"], l.zone, l.anchor, l.shadow, tokens, user)
	}
	return fmt.Sprintf("{default: %s, plans: {pro: %s, vip: {unlimited: true}}}", write(p.base), write(p.pro))
}

// The kinds that only a history has.
const (
	admitOutright kind = "Admit"
	resetTenant   kind = "ResetUsage"
	restart       kind = "restart"
	audit         kind = "audit"
)

// An event is a step of a history. It too means something after any others.
type event struct {
	kind               kind
	tenant, user, plan string
	rule               string
	n                  int64 // a cost, a charge, a limit, a grant or a number of seconds
	ownReserve         int64 // given to Call.Reserve, unless it is zero
	back               int
	prices             priceList

	// A restart comes after a pause, and leaves the node's clock wrong by skew.
	pause, skew time.Duration
}

func (e event) String() string {
	switch e.kind {
	case reload:
		return fmt.Sprint("reload ", e.prices)
	case restart:
		return fmt.Sprintf("restart after %v, with the clock %v ahead", e.pause, e.skew)
	case sleep:
		return fmt.Sprintf("sleep for %d s", e.n)
	case charge, release:
		return fmt.Sprintf("%s: the call %d before the latest, n %d", e.kind, e.back, e.n)
	case audit:
		return string(e.kind)
	default:
		who := strings.Join([]string{e.tenant, e.user, e.plan}, "/")
		return fmt.Sprintf("%s: %s, rule %s, n %d, reserve %d", e.kind, who, e.rule, e.n, e.ownReserve)
	}
}

func (r source) layer() layer {
	l := layer{
		tariffs: map[string]tariff{},
		zone:    pick(r, "UTC", "UTC", "America/New_York", "Asia/Kolkata", "Pacific/Kiritimati"),
		anchor:  pick(r, "2025-01-01", "2025-01-01", "2025-02-03", "2025-01-31"),
		shadow:  r.IntN(4) == 0,
	}
	for _, rule := range billedRules {
		period := pick(r, "", policy.Hour, policy.Day, policy.Day, policy.Week, policy.Month, policy.Month, policy.Month, policy.Year)
		l.tariffs[rule] = tariff{pick[int64](r, 6, 20, 200, 200), period}
	}
	return l
}

const day = 24 * time.Hour

// drawHistory returns a sequence that lasts at most 40 days, so that the record keeps all of its rows.
func drawHistory(seed uint64) []event {
	r := source{rand.New(rand.NewPCG(seed, 1))}
	kinds := []kind{
		admit, admit, admit, admit, admit, admitOutright, admitOutright, charge, charge, charge, charge, release, release,
		sleep, reload, reload, setTenant, deleteTenant, override, lift, clearOverride, grant, resetRule, resetTenant, restart, restart, audit,
	}
	prices := priceList{r.layer(), r.layer(), false}
	events := []event{{kind: reload, prices: prices}}
	timeLeft := 40 * day
	for range 80 {
		e := event{
			kind: pick(r, kinds...), tenant: pick(r, "acme", "acme", "acme", "globex"), user: pick(r, users...),
			plan: pick(r, "", "", "pro", "pro", "vip"), rule: pick(r, billedRules...),
			n: pick[int64](r, 1, 1, 2, 3), ownReserve: pick[int64](r, 0, 0, 7), back: pick(r, 0, 0, 1, 2, 3),
		}
		switch e.kind {
		case charge, sleep, override:
			e.n = pick[int64](r, 0, 1, 2, 3, 5, 13, 40)
		case reload:
			prices = r.change(prices)
			e.prices = prices
		case restart:
			e.pause = min(pick(r, 0, 0, time.Hour, 13*time.Hour, 3*day, 16*day), timeLeft)
			e.skew = pick(r, 0, 0, 0, 0, 0, -2*time.Hour, -3*day, 40*day, 366*day)
			timeLeft -= e.pause
		}
		events = append(events, e)
	}
	return events
}

// change returns prices with one thing drawn anew. Most changes leave the periods, so that a new calendar meets a span under way.
func (r source) change(prices priceList) priceList {
	drawn := r.layer()
	l := pick(r, &prices.base, &prices.pro)
	switch r.IntN(6) {
	case 0:
		l.zone = drawn.zone
	case 1:
		l.anchor = drawn.anchor
	case 2:
		l.shadow = !l.shadow
	case 3:
		prices.tokensPerUser = !prices.tokensPerUser
	default:
		l.tariffs = drawn.tariffs
	}
	return prices
}
