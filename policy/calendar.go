package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// zones holds each *time.Location by name, so that a million tenants do not read a million files.
var zones sync.Map

// calendar returns the inherited calendar, changed by p's zone and anchor.
func (r resolver) calendar(p *Policy, inherited *store.Calendar, at *path) *store.Calendar {
	if p.Zone == "" && p.Anchor == "" {
		return inherited
	}
	c := *cmp.Or(inherited, new(store.Calendar))
	if p.Zone != "" {
		c.Zone = r.zone(p.Zone, at.to("zone"))
	}
	if p.Anchor != "" {
		c.Anchor = r.anchor(p.Anchor, at.to("anchor"))
	}
	return &c
}

func (r resolver) zone(name string, at *path) *time.Location {
	if zone, found := zones.Load(name); found {
		return zone.(*time.Location)
	}
	switch zone, err := time.LoadLocation(name); {
	case name == "Local":
		r.problems.add(at, "cannot be Local, which may differ from node to node: name the zone, as in America/New_York")
	case err != nil:
		r.problems.add(at, "%.80q is unknown: %s", name, zoneAdvice(name))
	default:
		zones.Store(name, zone)
		return zone
	}
	return nil
}

// zoneAdvice gives the likely cure for a zone that did not load.
func zoneAdvice(name string) string {
	for _, spelling := range zoneSpellings(name) {
		if spelling != "Local" && zoneExists(spelling) {
			return fmt.Sprintf("write %s, since case and spelling must be exact", spelling)
		}
	}
	if !zoneExists("America/New_York") {
		return `this machine has no zone database: install tzdata, or import _ "time/tzdata"`
	}
	return "use a name from the IANA time zone database, in its exact case, such as America/New_York or UTC"
}

func zoneExists(name string) bool {
	_, err := time.LoadLocation(name)
	return err == nil
}

var zoneWord = regexp.MustCompile(`[a-z]+`)

// zoneSpellings returns name in the styles of UTC, America/New_York, US/Eastern and Etc/UTC.
func zoneSpellings(name string) []string {
	name = strings.ToLower(strings.Join(strings.Fields(name), "_"))
	title := func(s string) string {
		return zoneWord.ReplaceAllStringFunc(s, func(word string) string { return strings.ToUpper(word[:1]) + word[1:] })
	}
	spellings := []string{strings.ToUpper(name), title(name)}
	if area, place, ok := strings.Cut(name, "/"); ok {
		spellings = append(spellings, strings.ToUpper(area)+"/"+title(place), title(area)+"/"+strings.ToUpper(place))
	}
	return spellings
}

// Tools that read a date as a timestamp write it back with a time of midnight, in UTC or in no
// zone: T00:00:00.000Z in JavaScript, 00:00:00+00:00 in Python, 00:00:00 +0000 UTC in Go.
var midnight = regexp.MustCompile(`^[Tt ]00:00(:00(\.0+)?)? ?([Zz]|[+-]00(:?00)?)?( ?UTC)?$`)

func (r resolver) anchor(value string, at *path) time.Time {
	end := min(len(value), len(time.DateOnly))
	date, clock := value[:end], value[end:]
	anchor, err := time.Parse(time.DateOnly, date)
	hasClock := strings.Contains(clock, ":")
	switch {
	case err != nil, clock != "" && !hasClock:
		r.problems.add(at, "%.40q is not a date: write the year, month and day, like 2025-01-31", value)
	case hasClock && !midnight.MatchString(clock):
		// Such an instant falls on different dates in different zones.
		r.problems.add(at, "%.40q has a time of day or an offset, but periods begin at midnight in the zone: write the date alone, like %s", value, date)
	}
	return anchor
}
