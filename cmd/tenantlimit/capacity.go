package main

import (
	"fmt"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// capacityRows returns health's row for each pool, or for the capacity if the policy lists no pools.
func capacityRows(h adminapi.Health) (rows [][]string) {
	c := h.Capacity
	if c == nil {
		return nil
	}
	if len(c.Pools) == 0 {
		whole := adminapi.Pool{Occupancy: c.Occupancy, Refused: h.Recent.RefusedForCapacity, ShadowDenied: h.Recent.ShadowDeniedForCapacity}
		return [][]string{{"capacity", poolState(whole), whole.Summary()}}
	}
	for _, pool := range c.Pools {
		rows = append(rows, poolRow(pool))
	}
	return rows
}

func poolRow(pool adminapi.Pool) []string {
	summary := pool.Summary()
	if pool.Full() {
		summary += fmt.Sprintf("; %d refused in the last minute", pool.Refused)
	}
	return []string{"pool " + pool.Name.Label(), poolState(pool), summary}
}

func poolState(pool adminapi.Pool) string {
	switch {
	case pool.Full():
		return "FULL"
	case pool.Busy():
		return "busy"
	default:
		return "has room"
	}
}

// printHolders prints a table for each pool that has holders.
func (in *invocation) printHolders(c *adminapi.Capacity) {
	if c == nil {
		return
	}
	if len(c.Pools) == 0 {
		in.printHoldersOf("HOLDER", c.Occupancy)
	}
	for _, pool := range c.Pools {
		in.printHoldersOf("HOLDER IN "+pool.Name.Label(), pool.Occupancy)
	}
}

func (in *invocation) printHoldersOf(heading string, o adminapi.Occupancy) {
	if len(o.Holders) == 0 {
		return
	}
	rows := [][]string{{heading, "PLACES", "WAITING", "WEIGHT"}}
	for _, h := range o.Holders {
		rows = append(rows, []string{h.Name(), fmt.Sprint(h.InUse), fmt.Sprint(h.Waiting), fmt.Sprint(h.Weight)})
	}
	in.printf("\n")
	in.printTable(rows)
	if o.OtherHolders > 0 {
		in.printf("and %d more: see `tenantlimit top --by places`.\n", o.OtherHolders)
	}
}

// printTopCapacity prints what follows top's table.
func (in *invocation) printTopCapacity(c *adminapi.Capacity) {
	if c == nil {
		return
	}
	const meaningOfFull = "FULL is the part of REFUSED that found the server full; the rest was over a budget."
	if len(c.Pools) == 0 {
		in.printf("%s. %s\n", c.Summary(), meaningOfFull)
		return
	}
	var rows [][]string
	for _, pool := range c.Pools {
		rows = append(rows, poolRow(pool))
	}
	in.printf("%s\n\n", meaningOfFull)
	in.printTable(rows)
}
