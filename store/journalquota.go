package store

import (
	"errors"
	"iter"

	"github.com/tenantlimit/tenantlimit/store/internal/record"
)

// spanNumbers is how many numbers a quota's record has for each span.
const spanNumbers = 6

var errBadRecord = errors.New("a record is of no known kind")

// noteQuotaLocked goes with every change to a counter.
func (j *journal) noteQuotaLocked(id quotaID, counter *quotaCounter) {
	if counter.saved {
		counter.saved = false
		j.list(quotaID{id.clone(), id.period})
	}
}

func (j *journal) appendChangedQuota(log []byte, id quotaID) []byte {
	shard := j.m.shardOf(id.group)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	counter := shard.counters[id]
	if counter == nil {
		return log
	}
	counter.saved = true
	return j.appendQuotaLocked(log, id, counter)
}

// quotasOf yields a record of each Periodic counter. It lets go of the mutex after each, since one group may have very many.
func (j *journal) quotasOf(s *quotaShard) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var encoded []byte
		s.mu.Lock()
		for id, counter := range s.counters {
			if id.period == 0 {
				continue
			}
			encoded = j.appendQuotaLocked(encoded[:0], id, counter)
			s.mu.Unlock()
			if !yield(encoded) {
				return
			}
			s.mu.Lock()
		}
		s.mu.Unlock()
	}
}

func (j *journal) appendQuotaLocked(log []byte, id quotaID, counter *quotaCounter) []byte {
	j.begin(id.counterID, counter.untrusted, quotaRecord, int64(id.period), counter.KeepUntil)
	for _, s := range counter.Spans {
		month := int64(s.Label.Month.number())
		j.record.Numbers = append(j.record.Numbers, s.Start, s.End, month, s.Used, s.Granted, int64(s.Staleness))
	}
	return j.record.Append(log)
}

func (j *journal) restoreQuota(id counterID, untrusted bool, n []int64) error {
	if len(n)%spanNumbers != 2 {
		return errBadRecord
	}
	counter := &quotaCounter{untrusted: untrusted}
	counter.KeepUntil = n[1]
	for rest := n[2:]; len(rest) > 0; rest = rest[spanNumbers:] {
		s := newQuotaSpan(new(spanBetween(rest[0], rest[1], record.Month(rest[2]))))
		s.Used, s.Granted, s.Staleness = rest[3], rest[4], uint8(rest[5])
		counter.Spans = append(counter.Spans, *s)
	}
	j.putQuota(quotaID{id, Period(n[0])}, counter)
	return nil
}

// putQuota adds or replaces a counter, even past the store's cap.
func (j *journal) putQuota(id quotaID, counter *quotaCounter) {
	shard := j.m.shardOf(id.group)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if old := shard.counters[id]; old != nil {
		j.m.keys.add(old.untrusted, -1)
	}
	for i := range counter.Spans {
		counter.Spans[i].Generation = j.m.keys.generations.Add(1)
	}
	j.m.keys.add(counter.untrusted, 1)
	j.m.addQuotaLocked(shard, id, counter)
}

func (j *journal) appendRow(log []byte, row record.Row) []byte {
	j.begin(counterID{row.Group, row.Name + row.Unit, row.Part}, row.Full, rowRecord)
	j.addSpan(row.Span)
	j.record.Numbers = append(j.record.Numbers, row.Units, int64(len(row.Name)))
	return j.record.Append(log)
}

func (j *journal) restoreRow(id counterID, full bool, n []int64) error {
	if len(n) != 6 || n[5] < 0 || n[5] > int64(len(id.name)) {
		return errBadRecord
	}
	key := record.Key{Group: id.group, Name: id.name[:n[5]], Part: id.part, Unit: id.name[n[5]:]}
	j.m.record.RestoreRow(record.Row{Span: savedSpan(n), Key: key, Units: n[4], Full: full})
	return nil
}

func (j *journal) appendLosses(log []byte, losses []record.Loss) []byte {
	for _, loss := range losses {
		j.begin(counterID{}, loss.HasPart, lossRecord)
		j.addSpan(loss.Span)
		j.record.Numbers = append(j.record.Numbers, loss.Units)
		log = j.record.Append(log)
	}
	return log
}

func (j *journal) restoreLoss(hasPart bool, n []int64) error {
	if len(n) != 5 {
		return errBadRecord
	}
	j.m.record.RestoreLoss(record.Loss{Span: savedSpan(n), HasPart: hasPart, Units: n[4]})
	return nil
}

func (j *journal) addSpan(s record.Span) {
	j.record.Numbers = append(j.record.Numbers, int64(s.Period), s.Start, s.End, int64(s.Month))
}

func savedSpan(n []int64) record.Span {
	return record.Span{Period: uint8(n[0]), Start: n[1], End: n[2], Month: record.Month(n[3])}
}
