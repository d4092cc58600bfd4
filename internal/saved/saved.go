// Package saved encodes the records of the file store's log.
package saved

import (
	"bytes"
	"encoding/binary"
	"io"
)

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
