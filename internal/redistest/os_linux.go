package redistest

import (
	"os"
	"os/exec"
	"syscall"
	"time"
	"unsafe"
)

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

func setSuspended(p *os.Process, suspended bool) error {
	if suspended {
		return p.Signal(syscall.SIGSTOP)
	}
	return p.Signal(syscall.SIGCONT)
}

// fineTimer sleeps on a timerfd. The runtime's own timers can be a millisecond
// late, which would double a short delay. The zero value is ready to use.
type fineTimer struct {
	fd   uintptr
	file *os.File
}

func (t *fineTimer) sleep(d time.Duration) {
	if d > 0 && !t.trySleep(d) {
		time.Sleep(d)
	}
}

func (t *fineTimer) trySleep(d time.Duration) bool {
	if t.file == nil {
		const clockMonotonic = 1
		fd, _, errno := syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, clockMonotonic, syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if errno != 0 {
			return false
		}
		t.fd, t.file = fd, os.NewFile(fd, "timerfd")
	}
	spec := struct{ interval, value syscall.Timespec }{value: syscall.NsecToTimespec(d.Nanoseconds())}
	_, _, errno := syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, t.fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
	if errno != 0 {
		return false
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err == nil
}

func (t *fineTimer) close() {
	if t.file != nil {
		_ = t.file.Close()
	}
}
