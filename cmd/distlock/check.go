package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

var checkCommand = subcommand{
	name:     "check",
	summary:  "Report what endangers locks on each primary, and what to do about it.",
	examples: "  distlock check --url redis+cluster://redis-1.example.com:6379",
	declare:  func(*flag.FlagSet) action { return check },
}

type severity string

const (
	fine    severity = "ok"
	warning severity = "warning"
	danger  severity = "DANGER"
)

type finding struct {
	severity     severity
	fact, advice string
}

// A primary is one server under examination.
type primary struct {
	*server
	node *redis.Client
}

func check(ctx context.Context, s *server, _ []string) error {
	nodes, err := s.primaries(ctx)
	if err != nil {
		return err
	}
	var endangered, unreachable error
	for _, node := range nodes {
		p := primary{s, node}
		findings, err := p.examine(ctx)
		if err != nil {
			unreachable = err
			findings = []finding{{danger, "cannot be examined: " + err.Error(), "Check the URL, its credentials, and that the server is up."}}
		}
		if slices.ContainsFunc(findings, func(f finding) bool { return f.severity == danger }) {
			endangered = failure{exitFailed, errors.New("locks are in danger; see the findings")}
		}
		if err := printText(report(p.label(), findings)); err != nil {
			return err
		}
	}
	return cmp.Or(unreachable, endangered)
}

func report(label string, findings []finding) string {
	var b strings.Builder
	fmt.Fprintln(&b, escape(label))
	for _, f := range findings {
		fmt.Fprintf(&b, "  %-8s %s\n", f.severity, sanitize(f.fact))
		if f.advice != "" {
			fmt.Fprintf(&b, "  %-8s %s\n", "", escape(f.advice))
		}
	}
	return b.String()
}

func (s *server) primaries(ctx context.Context) (nodes []*redis.Client, err error) {
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok {
		return []*redis.Client{s.client.(*redis.Client)}, nil
	}
	var mu sync.Mutex
	err = cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, node)
		return nil
	})
	slices.SortFunc(nodes, func(a, b *redis.Client) int { return cmp.Compare(a.Options().Addr, b.Options().Addr) })
	return nodes, err
}

func (p primary) label() string {
	if addr := p.node.Options().Addr; addr != "FailoverClient" {
		return addr
	}
	return "The primary that Sentinel names"
}

func (p primary) examine(ctx context.Context) ([]finding, error) {
	var findings []finding
	switch info := p.node.InfoMap(ctx); {
	case denied(info.Err()):
		findings = []finding{{warning, "eviction, persistence and replicas are unknown without INFO",
			"Run check as a user who has INFO, or see to it that maxmemory-policy is noeviction."}}
	case info.Err() != nil:
		return nil, info.Err()
	default:
		if f, wrong := p.wrongServer(info); wrong {
			return []finding{f}, nil
		}
		findings = []finding{
			eviction(info),
			persistence(info, p.setting(ctx, "appendfsync")),
			replication(info, p.setting(ctx, "min-replicas-to-write")),
		}
	}
	name, err := p.unusedName(ctx)
	if err != nil {
		return nil, err
	}
	permissions, err := p.permissions(ctx, p.prefix+name)
	if err != nil {
		return nil, err
	}
	return slices.Concat(findings, permissions, []finding{p.clock(ctx), p.trial(ctx, name)}), nil
}

// setting is empty where CONFIG is denied, as it is on most managed services.
func (p primary) setting(ctx context.Context, name string) string {
	return p.node.ConfigGet(ctx, name).Val()[name]
}

// unusedName returns a name that no application has, and whose key is on this primary.
func (p primary) unusedName(ctx context.Context) (string, error) {
	cluster, clustered := p.client.(*redis.ClusterClient)
	var name string
	// A hash tag in the prefix keeps all names on one primary; any of them then serves.
	for range 100_000 {
		if name = "distlock:check:" + rand.Text(); !clustered {
			break
		}
		if owner, err := cluster.MasterForKey(ctx, p.prefix+name); err != nil || owner == p.node {
			return name, err
		}
	}
	return name, nil
}

// trial takes and releases a lock, which meets whatever the other checks cannot name.
func (p primary) trial(ctx context.Context, name string) finding {
	lock, err := p.locker.TryLock(ctx, name)
	if err == nil {
		err = lock.Unlock(ctx)
	}
	if err != nil {
		return finding{danger, "a trial lock failed: " + err.Error(),
			"Deal with the findings above, and check that --prefix is one that this user may write under."}
	}
	return finding{severity: fine, fact: "a trial lock was taken and released"}
}
