package memory

import "github.com/tenantlimit/tenantlimit/internal/record"

func (j *Journal) appendRow(log []byte, row record.Row) []byte {
	j.begin(savedID{row.Group, row.Name + row.Unit, row.Part}, row.Full, rowRecord)
	j.addSpan(row.Span)
	j.record.Numbers = append(j.record.Numbers, row.Units, int64(len(row.Name)))
	return j.record.Append(log)
}

func (j *Journal) restoreRow(id savedID, full bool, n []int64) error {
	if len(n) != 6 || n[5] < 0 || n[5] > int64(len(id.name)) {
		return errBadRecord
	}
	key := record.Key{Group: id.group, Name: id.name[:n[5]], Part: id.part, Unit: id.name[n[5]:]}
	j.table.Served.RestoreRow(record.Row{Span: savedSpan(n), Key: key, Units: n[4], Full: full})
	return nil
}

func (j *Journal) appendLosses(log []byte, losses []record.Loss) []byte {
	for _, loss := range losses {
		j.begin(savedID{}, loss.HasPart, lossRecord)
		j.addSpan(loss.Span)
		j.record.Numbers = append(j.record.Numbers, loss.Units)
		log = j.record.Append(log)
	}
	return log
}

func (j *Journal) restoreLoss(hasPart bool, n []int64) error {
	if len(n) != 5 {
		return errBadRecord
	}
	j.table.Served.RestoreLoss(record.Loss{Span: savedSpan(n), HasPart: hasPart, Units: n[4]})
	return nil
}

func (j *Journal) addSpan(s record.Span) {
	j.record.Numbers = append(j.record.Numbers, int64(s.Period), s.Start, s.End, int64(s.Month))
}

func savedSpan(n []int64) record.Span {
	return record.Span{Period: uint8(n[0]), Start: n[1], End: n[2], Month: record.Month(n[3])}
}
