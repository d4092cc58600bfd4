package policy

import (
	"cmp"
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
		r.problems.add(at, `%.80q is unknown: write it like America/New_York or UTC. If it is right, this machine has no zone database: install tzdata, or import _ "time/tzdata"`, name)
	default:
		zones.Store(name, zone)
		return zone
	}
	return nil
}

// anchor also takes midnight in UTC, which is how YAML libraries write a date back.
func (r resolver) anchor(date string, at *path) time.Time {
	anchor, err := time.Parse(time.DateOnly, strings.TrimSuffix(date, "T00:00:00Z"))
	if err != nil {
		r.problems.add(at, "%.40q is not a date: write the year, month and day, like 2025-01-31", date)
	}
	return anchor
}
