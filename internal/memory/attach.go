package memory

import "iter"

// An Attachment is a limiter's own state for a tenant, kept in the tenant's record.
type Attachment interface {
	// Sweep drops what has expired. It reports that nothing is left, or else when to ask again. An attachment
	// that is gone has closed itself, and is removed. Sweep runs under the record's mutex. So it
	// must not call the table, and nobody may call the table while holding a lock that Sweep takes.
	Sweep(now int64) (gone bool, again int64)

	link() *attachment
}

// A Link is embedded in each Attachment, so that the two are one allocation. So an Attachment is attached only once.
type Link struct{ attachment attachment }

func (l *Link) link() *attachment { return &l.attachment }

// An Owner stands for one limiter, since limiters may share a store.
type Owner struct{ _ byte }

// An attachment is a link in a record's list. The list is copied to be changed, so it is read without a lock.
type attachment struct {
	owner   *Owner
	value   Attachment
	next    *attachment
	sweepAt int64 // The record's mutex guards it.
}

// without returns the list that begins at a, less o's attachment.
func (a *attachment) without(o *Owner) *attachment {
	if a == nil {
		return nil
	}
	if a.owner == o {
		return a.next
	}
	copied := *a
	copied.next = a.next.without(o)
	return &copied
}

// Attached returns o's attachment, or nil. It also returns nil if the group's record is newer than r.
func (r *Ref) Attached(o *Owner) Attachment {
	if a := r.record.attachmentOf(o); a != nil {
		return a.value
	}
	return nil
}

func (r *Record) attachmentOf(o *Owner) *attachment {
	if r == nil {
		return nil
	}
	for a := r.attachments.Load(); a != nil; a = a.next {
		if a.owner == o {
			return a
		}
	}
	return nil
}

// Attach returns o's attachment, which is a unless there is one. Either is swept by sweepAt, or soon after.
// Attach waits for a Sweep under way, so it never returns an attachment that was gone before it was called.
//
// It returns nil for a group with no counter if maxKeys records have only attachments. Records also
// come to that state as their counters expire, so at twice that many it returns nil for any group.
func (t *Table) Attach(r *Ref, o *Owner, a Attachment, sweepAt int64) Attachment {
	c := call{table: t, ref: *r}
	defer c.endFor(r)
	if !c.lock() {
		return nil
	}
	if existing := c.ref.record.attachmentOf(o); existing != nil {
		existing.sweepAt = min(existing.sweepAt, sweepAt)
		t.sweeper.expect(existing.sweepAt, 0)
		return existing.value
	}
	bare := t.bareRecords.Load()
	if bare/2 >= t.maxKeys || bare >= t.maxKeys && c.ref.record.isEmptyLocked() {
		return nil
	}
	link := a.link()
	*link = attachment{owner: o, value: a, next: c.ref.record.attachments.Load(), sweepAt: sweepAt}
	c.setAttachmentsLocked(link)
	t.sweeper.expect(sweepAt, 0)
	return a
}

func (c *call) setAttachmentsLocked(list *attachment) {
	r := c.ref.record
	wasBare := r.isBareLocked()
	r.attachments.Store(list)
	switch isBare := r.isBareLocked(); {
	case isBare && !wasBare:
		c.table.bareRecords.Add(1)
	case wasBare && !isBare:
		c.table.bareRecords.Add(-1)
	}
}

func (c *call) detachLocked(o *Owner) {
	c.setAttachmentsLocked(c.ref.record.attachments.Load().without(o))
}

// Attachments yields each of o's attachments, and holds no lock.
func (t *Table) Attachments(o *Owner) iter.Seq[Attachment] {
	return func(yield func(Attachment) bool) {
		for ref := range t.records() {
			if a := ref.Attached(o); a != nil && !yield(a) {
				return
			}
		}
	}
}

// Detach removes all of o's attachments.
func (t *Table) Detach(o *Owner) {
	for ref := range t.records() {
		if ref.Attached(o) == nil {
			continue
		}
		c := call{table: t, ref: ref}
		if c.lock() {
			c.detachLocked(o)
		}
		c.end()
	}
}

// sweepAttachmentsLocked sweeps the attachments that are due, and tells the sweeper when the rest will be.
func (c *call) sweepAttachmentsLocked() {
	var gone []*Owner
	for a := c.ref.record.attachments.Load(); a != nil; a = a.next {
		if a.sweepAt <= c.now {
			isGone, again := a.value.Sweep(c.now)
			if isGone {
				gone = append(gone, a.owner)
				continue
			}
			a.sweepAt = again
		}
		c.table.sweeper.expect(a.sweepAt, 0)
	}
	for _, o := range gone {
		c.detachLocked(o)
	}
}
