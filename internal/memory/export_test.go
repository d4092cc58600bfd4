package memory

import "time"

// ShiftEpoch moves the date that a table's time counts from. If its clock is moved by
// as much, the table sees what it would if the system's date were set. The table must be idle.
func (t *Table) ShiftEpoch(by time.Duration) { t.epoch = t.epoch.Add(by) }
