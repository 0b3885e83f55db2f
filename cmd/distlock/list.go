package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
)

var listCommand = subcommand{
	name:     "list",
	summary:  "List the locks and jobs under the prefix.",
	examples: "  distlock list --json",
	declare: func(flags *flag.FlagSet) action {
		asJSON := flags.Bool("json", false, "print a JSON array")
		return func(ctx context.Context, s *server, _ []string) error {
			states := []state{}
			for found, err := range s.locker.List(ctx) {
				if err != nil {
					return err
				}
				states = append(states, printable(found))
			}
			slices.SortFunc(states, func(a, b state) int { return cmp.Compare(a.Name, b.Name) })
			if *asJSON {
				return printJSON(states)
			}
			return printTable(listRows(states))
		}
	},
}

func listRows(states []state) [][]string {
	rows := [][]string{{"NAME", "KIND", "HOLDER", "TTL", "WAITERS", "LAST TICK", "OUTCOME"}}
	for _, s := range states {
		owner, ttl, tick, outcome := "-", "-", "-", "-"
		if len(s.Holders) > 0 {
			longest := slices.MaxFunc(s.Holders, func(a, b holder) int { return cmp.Compare(a.TTL, b.TTL) })
			owner, ttl = cmp.Or(longest.Owner, "unknown"), longest.timeLeft()
		}
		if len(s.Holders) > 1 {
			owner += fmt.Sprintf(" and %d more", len(s.Holders)-1)
		}
		if s.LastRun != nil {
			tick, outcome = timestamp(s.LastRun.Tick), s.LastRun.Outcome
		}
		rows = append(rows, []string{s.Name, string(s.Kind), owner, ttl, strconv.Itoa(s.Waiters), tick, outcome})
	}
	return rows
}
