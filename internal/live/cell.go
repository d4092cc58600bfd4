// Package live holds a policy in the form that calls read: resolved, indexed
// and immutable. Package policy writes it and the limiter reads it.
package live

import "sync/atomic"

// A Cell holds the current Table. policy.Set embeds one, which lets the limiter
// reach the table without making it public.
type Cell struct{ table atomic.Pointer[Table] }

// A Holder embeds a Cell.
type Holder interface{ cell() *Cell }

func (c *Cell) cell() *Cell { return c }

// Of returns where h keeps its table.
func Of(h Holder) *atomic.Pointer[Table] { return &h.cell().table }
