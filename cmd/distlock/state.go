package main

import (
	"time"

	"github.com/distlock/distlock"
)

// A state is a [distlock.State] as it is printed. Its text is escaped in JSON
// too, which has no form for invalid UTF-8 and is often piped to a terminal.
type state struct {
	Name    string        `json:"name"`
	Kind    distlock.Kind `json:"kind"`
	Holders []holder      `json:"holders"`
	Waiters int           `json:"waiters"`
	LastRun *lastRun      `json:"last_run,omitempty"`
}

type holder struct {
	Token string `json:"token"`
	Owner string `json:"owner"`
	TTL   int64  `json:"ttl_ms"`
}

type lastRun struct {
	Tick    time.Time `json:"tick"`
	Outcome string    `json:"outcome"`
	Owner   string    `json:"owner"`
	Attempt int       `json:"attempt"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end,omitzero"`
	Error   string    `json:"error,omitempty"`
}

func printable(s distlock.State) state {
	out := state{Name: escape(s.Name), Kind: s.Kind, Holders: []holder{}, Waiters: s.Waiters}
	for _, h := range s.Holders {
		out.Holders = append(out.Holders, holder{escape(h.Token), escape(h.Owner), h.TTL.Milliseconds()})
	}
	if r := s.LastRun; r != nil {
		out.LastRun = &lastRun{r.Tick, escape(string(r.Outcome)), escape(r.Owner), r.Attempt, r.Start, r.End, escape(r.Error)}
	}
	return out
}

func (h holder) timeLeft() string {
	if h.TTL < 0 {
		return "no expiry"
	}
	return (time.Duration(h.TTL) * time.Millisecond).String()
}

func timestamp(t time.Time) string { return t.Format(time.RFC3339Nano) }
