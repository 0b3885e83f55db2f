package redistest

import (
	"slices"
	"strings"
)

// Match picks the request that a trap is set for. args[0] is in lower case.
// A Match must not change args or call the Link.
type Match func(args []string) bool

// Command matches requests by name, where "script" stands for EVAL and EVALSHA.
// Each of containing must also be part of some argument.
func Command(name string, containing ...string) Match {
	names := []string{strings.ToLower(name)}
	if names[0] == "script" {
		names = []string{"eval", "evalsha"}
	}
	return func(args []string) bool {
		if !slices.Contains(names, args[0]) {
			return false
		}
		for _, part := range containing {
			if !slices.ContainsFunc(args[1:], func(arg string) bool { return strings.Contains(arg, part) }) {
				return false
			}
		}
		return true
	}
}

type trapKind int

const (
	dropReply trapKind = iota
	holdReply
	holdRequest
)

// Trap is a fault that strikes once, on the next request that matches. A trap
// for a reply lets NOSCRIPT through and stays armed, since nothing has run.
type Trap struct {
	link             *Link
	kind             trapKind
	match            Match
	sprung, answered chan struct{}

	caught   *conn
	released bool
}

// DropReply lets the request run, then closes its connection in place of the
// reply. Earlier replies of the same pipeline still arrive.
func (l *Link) DropReply(m Match) *Trap { return l.arm(dropReply, m) }

// HoldReply lets the request run, then holds its reply, and all later ones on
// that connection, until [Trap.Release] or [Trap.Drop].
func (l *Link) HoldReply(m Match) *Trap { return l.arm(holdReply, m) }

// HoldRequest holds the request, and all later ones on that connection, until
// [Trap.Release]. They are then delivered even if the client has hung up.
func (l *Link) HoldRequest(m Match) *Trap { return l.arm(holdRequest, m) }

func (l *Link) arm(kind trapKind, m Match) *Trap {
	t := &Trap{link: l, kind: kind, match: m, sprung: make(chan struct{}), answered: make(chan struct{})}
	l.updateParsed(func() { l.armed = append(l.armed, t) })
	return t
}

// Sprung closes when the trap has caught its request or, for a trap on a reply,
// that reply.
func (t *Trap) Sprung() <-chan struct{} { return t.sprung }

// Answered closes when the server has replied to the request that was caught.
func (t *Trap) Answered() <-chan struct{} { return t.answered }

// Release delivers what the trap holds, or disarms it if it has not sprung.
func (t *Trap) Release() {
	t.link.update(func() {
		t.disarm()
		t.released = true
	})
}

// Drop discards what the trap holds and closes that connection, or disarms the
// trap if it has not sprung.
func (t *Trap) Drop() {
	t.link.update(func() {
		t.disarm()
		if t.caught != nil && !t.released {
			t.caught.close()
		}
	})
}

func (t *Trap) spring(c *conn) {
	t.disarm()
	t.caught = c
	close(t.sprung)
}

func (t *Trap) disarm() {
	t.link.armed = slices.DeleteFunc(t.link.armed, func(armed *Trap) bool { return armed == t })
}
