package integration

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
)

// A lease is the time for which one holder counted on one name. Times are Unix
// nanoseconds, so that all processes read the same clock.
//
// Its 64 bytes divide a page, so a process that is killed cannot write half of one.
type lease struct {
	ID    int64 // of the acquisition
	Name  int64 // see lockName
	Way   way
	Limit int64 // how many may hold together; 0 is exclusive
	Start int64
	End   int64
	Fence int64 // 0 if none was issued
	Tick  int64 // 0 unless it is a job's run
}

// endOf returns the end of a lease that is given up now.
func endOf(lock *distlock.Lock) int64 {
	return min(time.Now().UnixNano(), lock.Until().UnixNano())
}

// A journal is a file to which several processes append their leases, unbuffered
// so that a crash loses none. A later entry for a lease replaces an earlier one.
type journal struct{ file *os.File }

func openJournal(path string) (journal, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return journal{file}, err
}

func (j journal) write(leases []lease) {
	if err := binary.Write(j.file, binary.LittleEndian, leases); err != nil {
		panic(err) // a history with gaps would prove nothing
	}
}

func readJournal(t *testing.T, path string) []lease {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	entries := make([]lease, len(data)/binary.Size(lease{}))
	require.NoError(t, binary.Read(bytes.NewReader(data), binary.LittleEndian, entries))
	latest := map[[2]int64]lease{}
	for _, l := range entries {
		latest[[2]int64{l.ID, l.Name}] = l
	}
	return slices.Collect(maps.Values(latest))
}
