package distlock

import "time"

var QueueKey, RecordKey = queueKey, recordKey

// SetWallClock replaces the clock that schedules follow.
func (l *Locker) SetWallClock(now func() time.Time) { l.wallClock = now }

// Remembered counts the entries that the Locker keeps for names.
func (l *Locker) Remembered() int { return len(l.leases.Owners()) + l.queue.Len() }
