// Package saved lets the file store copy counters out of a memory store and back, without making that public.
package saved

import (
	"bytes"
	"encoding/binary"
	"io"
	"iter"
	"time"
)

// A Journal follows the quotas, the record of usage and the long windows of a memory store, as a log of
// records. It is for one goroutine, and reads each counter as it makes the record, so a later record is never the older.
type Journal interface {
	// Restore puts a log's counters back, even past the store's cap. It is for before the first call.
	Restore(log []byte) error
	// All yields a record of every counter. Each is valid until the next.
	All() iter.Seq[[]byte]
	// AppendChanges adds a record of each counter that has changed since it last had one.
	AppendChanges(log []byte) []byte

	// Overrides and SetOverrides get and set some bytes that are saved with the rest. Any goroutine may call them.
	Overrides() []byte
	SetOverrides(data []byte)
}

// Follow returns the journal of a new *store.Memory. Package store sets it.
var Follow func(memory io.Closer, windowsOver time.Duration) Journal

// A Record is the whole state of one thing, such as a counter, and replaces any earlier one. It is stored as three
// strings and then a list of numbers, each with its length first. Lengths and numbers are signed varints.
type Record struct {
	ID      [3]string // It is the group, the name and the part.
	Numbers []int64
}

// Append adds r to a log.
func (r *Record) Append(log []byte) []byte {
	for _, s := range r.ID {
		log = binary.AppendVarint(log, int64(len(s)))
		log = append(log, s...)
	}
	log = binary.AppendVarint(log, int64(len(r.Numbers)))
	for _, n := range r.Numbers {
		log = binary.AppendVarint(log, n)
	}
	return log
}

// Read sets r to a log's next record.
func (r *Record) Read(log *bytes.Buffer) error {
	for i := range r.ID {
		length, err := binary.ReadVarint(log)
		if err != nil || length < 0 {
			return io.ErrUnexpectedEOF
		}
		r.ID[i] = string(log.Next(int(length)))
	}
	count, err := binary.ReadVarint(log)
	for r.Numbers = r.Numbers[:0]; err == nil && count > 0; count-- {
		var n int64
		n, err = binary.ReadVarint(log)
		r.Numbers = append(r.Numbers, n)
	}
	return err
}
