// Package compiled holds a policy in the form that calls read: resolved, indexed
// and immutable. Package policy writes it and the limiter reads it.
package compiled

import "sync/atomic"

// Current holds the Table in force. policy.Set embeds one, which lets the
// limiter reach the table without making it public.
type Current struct{ table atomic.Pointer[Table] }

// A Holder is a type that embeds a Current.
type Holder interface{ current() *Current }

func (c *Current) current() *Current { return c }

// Of returns where h keeps its table.
func Of(h Holder) *atomic.Pointer[Table] { return &h.current().table }
