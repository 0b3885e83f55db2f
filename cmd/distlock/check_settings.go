package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

func number(info *redis.InfoCmd, section, item string) int64 {
	n, _ := strconv.ParseInt(info.Item(section, item), 10, 64) // an item that is missing counts as 0
	return n
}

// wrongServer reports a URL that leads to something other than the primaries.
func (p primary) wrongServer(info *redis.InfoCmd) (f finding, wrong bool) {
	_, clustered := p.client.(*redis.ClusterClient)
	switch {
	case info.Val()["Sentinel"] != nil:
		return finding{danger, "this is a sentinel, which holds no data", "Start the URL with redis+sentinel and add ?master_name=NAME."}, true
	case number(info, "Cluster", "cluster_enabled") == 1 && !clustered:
		return finding{danger, "the URL reaches only one node's keys", useClusterURL}, true
	case info.Item("Replication", "role") == "slave":
		return finding{danger, "this is a replica, which cannot grant locks", "Point the URL at its primary, or at its sentinels."}, true
	}
	return finding{}, false
}

func eviction(info *redis.InfoCmd) finding {
	const advice = "Set maxmemory-policy to noeviction, or keep locks on a server that is not a cache."
	policy, limit := info.Item("Memory", "maxmemory_policy"), number(info, "Memory", "maxmemory")
	switch {
	case policy == "":
		return finding{warning, "the server does not tell its eviction policy", advice}
	case policy != "noeviction" && limit > 0:
		return finding{danger, "maxmemory-policy is " + policy + ": a held lock can be evicted and granted again", advice}
	case policy != "noeviction":
		return finding{warning, "maxmemory-policy is " + policy + ": held locks can be evicted once maxmemory is set", advice}
	case limit > 0 && number(info, "Memory", "used_memory") > limit/10*9:
		return finding{warning, "over 90% of maxmemory is in use: a full server grants no locks", "Raise maxmemory or remove data."}
	}
	return finding{severity: fine, fact: "keys are never evicted"}
}

func persistence(info *redis.InfoCmd, fsync string) finding {
	const orWait = ", or keep a crashed server down for the longest TTL."
	switch {
	case number(info, "Persistence", "aof_enabled") == 0:
		return finding{warning, "appendonly is off: a restart forgets held locks and which ticks have run",
			"Set appendonly yes and appendfsync always" + orWait}
	case fsync == "":
		return finding{warning, "appendonly is on, but appendfsync is unknown without CONFIG GET", "See to it that appendfsync is always" + orWait}
	case fsync != "always":
		return finding{warning, "appendfsync is " + fsync + ": a power cut forgets the newest locks", "Set appendfsync always" + orWait}
	}
	return finding{severity: fine, fact: "locks survive a restart"}
}

// inStep matches a replica that the library waits for: one heard from within five seconds.
var inStep = regexp.MustCompile(`state=online,.*lag=[0-4]\b`)

func replication(info *redis.InfoCmd, minReplicas string) finding {
	var live int64
	listed := number(info, "Replication", "connected_slaves")
	for i := range listed {
		if inStep.MatchString(info.Item("Replication", fmt.Sprint("slave", i))) {
			live++
		}
	}
	switch {
	case listed == 0:
		return finding{warning, "no replica is connected: no lock can be taken or renewed while this server is down",
			"Add a replica under Sentinel or Cluster if that matters."}
	case live < listed:
		return finding{danger, fmt.Sprintf("%d of %d replicas are behind or still syncing: promoting one would lose held locks", listed-live, listed),
			"Repair those replicas, or keep them from promotion until they have caught up."}
	case minReplicas == "0":
		return finding{warning, "min-replicas-to-write is 0: cut off from its replicas, this primary grants locks again after 5s",
			"Set min-replicas-to-write 1, or give every Locker WithReplicas(1)."}
	}
	return finding{severity: fine, fact: fmt.Sprintf("replicas in step: %d", live)}
}

func (p primary) clock(ctx context.Context) finding {
	sent := time.Now()
	now, err := p.node.Time(ctx).Result()
	if err != nil {
		return finding{warning, "the server's clock is unknown: " + err.Error(), "Allow TIME, and run check again."}
	}
	doubt := time.Since(sent) / 2
	return clockOffset(max(now.Sub(sent.Add(doubt)).Abs()-doubt, 0))
}

func clockOffset(offset time.Duration) finding {
	const advice = "Run NTP on both. Exclusion does not depend on it."
	fact := fmt.Sprintf("the server's clock and this host's differ by %v", offset.Round(time.Millisecond))
	switch {
	case offset >= earlyStart:
		return finding{danger, fact + ": jobs can be refused or take the wrong tick", advice}
	case offset >= time.Second:
		return finding{warning, fact + ": jobs start early or late", advice}
	}
	return finding{severity: fine, fact: fact}
}
