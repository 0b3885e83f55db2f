// Package quorum sends each request to several independent primaries and
// answers as their majority does, which is the Redlock algorithm.
package quorum

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// minGrace is the least time that a split vote waits for the remaining nodes.
const minGrace = 20 * time.Millisecond

// A Quorum has the same Send as one node's sender.
type Quorum struct {
	nodes    []*node
	majority int
}

type node struct {
	*sender.Sender
	mu sync.Mutex
	// taking holds, for each token whose acquisition is still out, the requests
	// that wait for it. The caller moves on at a majority, so a release could
	// otherwise overtake it and leave the key behind.
	taking map[any][]func()
}

// New returns a Quorum of the given senders.
func New(senders []*sender.Sender) *Quorum {
	q := &Quorum{majority: len(senders)/2 + 1}
	for _, s := range senders {
		q.nodes = append(q.nodes, &node{Sender: s, taking: map[any][]func(){}})
	}
	return q
}

// Close closes each node's sender.
func (q *Quorum) Close() {
	for _, n := range q.nodes {
		n.Close()
	}
}

// Send asks all nodes at once, and calls done as soon as the outcome is known.
func (q *Quorum) Send(req sender.Request, done func(sender.Result)) {
	v := &vote{quorum: q, done: done, sent: time.Now(), patient: req.Effect == sender.Keeps}
	spare := len(q.nodes) - q.majority
	for _, n := range q.nodes {
		if spare > 0 && n.Stuck() { // or its backlog would grow without bound
			spare--
			v.count(sender.Result{Err: sender.ErrNoAnswer})
			continue
		}
		n.send(req, v.count)
	}
}

func (n *node) send(req sender.Request, done func(sender.Result)) {
	token := req.Args[0]
	n.mu.Lock()
	defer n.mu.Unlock()
	switch waiting, taking := n.taking[token]; {
	case req.Effect == sender.Takes:
		n.taking[token] = nil
		n.Send(req, func(r sender.Result) {
			n.taken(token)
			done(r)
		})
	case taking:
		n.taking[token] = append(waiting, func() { n.Send(req, done) })
	default:
		n.Send(req, done)
	}
}

func (n *node) taken(token any) {
	n.mu.Lock()
	waiting := n.taking[token]
	delete(n.taking, token)
	n.mu.Unlock()
	for _, send := range waiting {
		send()
	}
}

// A vote collects the nodes' answers to one request.
type vote struct {
	quorum *Quorum
	sent   time.Time
	// patient is set for renewals, where a refusal ends the lock and so must be certain.
	patient bool

	mu      sync.Mutex
	done    func(sender.Result) // nil once decided
	yes, no int
	errs    []error
	refusal any
	unsure  bool
	grace   *time.Timer
}

func (v *vote) count(r sender.Result) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch v.unsure = v.unsure || r.Unsure; {
	case r.Err != nil:
		v.errs = append(v.errs, r.Err)
	case r.Refused():
		v.no, v.refusal = v.no+1, r.Reply
	default:
		v.yes++
	}
	nodes, majority := len(v.quorum.nodes), v.quorum.majority
	pending := nodes - v.yes - v.no - len(v.errs)
	switch {
	case v.yes == majority:
		v.decide(sender.Result{Reply: r.Reply})
	case v.no > nodes-majority:
		v.decide(sender.Result{Reply: v.refusal, Unsure: v.unsure})
	case len(v.errs) > nodes-majority, pending == 0 && v.patient:
		err := fmt.Errorf("no majority of %d servers: %w", nodes, errors.Join(v.errs...))
		v.decide(sender.Result{Err: err, Unsure: true})
	case pending == 0:
		v.split()
	case v.yes+v.no >= majority && !v.patient && v.grace == nil:
		// The rest could still make a majority, but may be hung.
		v.grace = time.AfterFunc(max(time.Since(v.sent), minGrace), func() {
			v.mu.Lock()
			defer v.mu.Unlock()
			v.split()
		})
	}
}

func (v *vote) split() { v.decide(sender.Result{Reply: v.refusal, Unsure: true}) }

func (v *vote) decide(r sender.Result) {
	if v.done == nil {
		return
	}
	if v.grace != nil {
		v.grace.Stop()
	}
	r.Sent = v.sent
	v.done(r)
	v.done = nil
}
