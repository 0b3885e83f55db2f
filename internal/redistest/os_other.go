//go:build !linux

package redistest

import (
	"os"
	"os/exec"
	"strconv"
	"time"
)

func dieWithParent(*exec.Cmd) {}

// setSuspended goes through kill(1), since not every system has the signals.
func setSuspended(p *os.Process, suspended bool) error {
	signal := "-CONT"
	if suspended {
		signal = "-STOP"
	}
	return exec.Command("kill", signal, strconv.Itoa(p.Pid)).Run()
}

type fineTimer struct{}

func (*fineTimer) sleep(d time.Duration) { time.Sleep(d) }

func (*fineTimer) close() {}
