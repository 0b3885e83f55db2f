//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

const groupPoll = 20 * time.Millisecond

var relayedSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
}

// A group is the command's process group.
type group struct {
	id       int // also the command's pid
	terminal terminal
}

func startGroup(cmd *exec.Cmd) (*group, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// Suspended, this process would stop renewing under a running command. The
	// command would have inherited this if it came before the start.
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	g := &group{id: cmd.Process.Pid, terminal: controllingTerminal()}
	// In a pipeline another program, such as a pager, may need the terminal more.
	if terminal(syscall.Stdin).inForeground() && terminal(syscall.Stdout).inForeground() {
		g.terminal.giveTo(g.id)
	}
	return g, nil
}

// signal also wakes the group, since a stopped process acts on no signal.
func (g *group) signal(sig syscall.Signal) {
	_ = syscall.Kill(-g.id, sig) // fails only if the group is gone
	_ = syscall.Kill(-g.id, syscall.SIGCONT)
}

// stop ends every process of the group.
func (g *group) stop(killAfter time.Duration) {
	g.signal(syscall.SIGTERM)
	for deadline := time.Now().Add(killAfter); time.Now().Before(deadline); time.Sleep(groupPoll) {
		if !g.exists() {
			return
		}
	}
	g.signal(syscall.SIGKILL)
}

func (g *group) exists() bool { return syscall.Kill(-g.id, 0) == nil }

// wait returns how the command ended. Unlike exec.Cmd.Wait, it sees stops.
func (g *group) wait() error {
	for {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(g.id, &status, syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return failure{exitFailed, err}
		case status.Stopped():
			g.resume(status.StopSignal())
		default:
			return g.finish(status)
		}
	}
}

// resume continues a command that the terminal has stopped. Nobody else would,
// since the shell knows nothing of its group.
func (g *group) resume(stoppedBy syscall.Signal) {
	switch stoppedBy {
	case syscall.SIGTTIN, syscall.SIGTTOU:
		if g.terminal.inForeground() {
			g.terminal.giveTo(g.id)
		} else {
			time.Sleep(5 * groupPoll) // it will ask again, until the user types fg
		}
		g.signal(syscall.SIGCONT)
	case syscall.SIGTSTP:
		g.signal(syscall.SIGCONT)
	}
}

func (g *group) finish(status syscall.WaitStatus) error {
	if g.terminal.foreground() == g.id {
		g.terminal.giveTo(syscall.Getpgrp())
		if status.Signal() == syscall.SIGINT {
			_ = syscall.Kill(0, syscall.SIGINT) // a calling script has missed this Ctrl-C
		}
	}
	switch {
	case status.Signaled():
		return interruption(status.Signal())
	case status.ExitStatus() != 0:
		return exitStatus(status.ExitStatus())
	}
	return nil
}
