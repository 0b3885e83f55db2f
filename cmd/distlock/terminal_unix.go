//go:build unix

package main

import (
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A terminal is a file descriptor. If it is not the controlling terminal's, no
// group is in its foreground.
type terminal int

func controllingTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0) // -1 under cron
	return terminal(fd)
}

// foreground returns the process group that gets the terminal's input, or 0.
func (t terminal) foreground() int {
	id, _ := unix.IoctlGetInt(int(t), unix.TIOCGPGRP)
	return id
}

func (t terminal) inForeground() bool {
	id := t.foreground()
	return id != 0 && id == syscall.Getpgrp()
}

func (t terminal) giveTo(group int) {
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group) // fails only if either is gone
}

// stopCallingScript dies of a Ctrl-C. A shell takes a mere exit code to mean
// that the key was dealt with, and would go on to the script's next line.
func stopCallingScript(sig syscall.Signal) {
	if sig == syscall.SIGINT && controllingTerminal().inForeground() {
		signal.Reset(sig)
		_ = syscall.Kill(syscall.Getpid(), sig)
		time.Sleep(time.Second) // another thread may be the one to get it
	}
}
