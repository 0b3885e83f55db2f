package redistest

import (
	"os"
	"os/exec"
)

// Process is a client program that a test can crash and suspend like a server.
type Process struct {
	process *os.Process
	exited  chan struct{}
}

// StartProcess starts cmd. On Linux it dies with this process.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	exited, err := spawn(cmd)
	if err != nil {
		return nil, err
	}
	return &Process{cmd.Process, exited}, nil
}

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.process.Kill() // fails only if it is dead already
	<-p.exited
}

// Freeze suspends the process.
func (p *Process) Freeze() error { return setSuspended(p.process, true) }

// Thaw undoes Freeze.
func (p *Process) Thaw() error { return setSuspended(p.process, false) }
