package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const subscribeTimeout = 5 * time.Second

// A need is a set of commands, and what follows if one is denied. Each comes
// with arguments under which it changes nothing, "K" being an unused key.
type need struct {
	severity severity
	effect   string
	commands []string
}

var needs = []need{
	{danger, "locks or jobs fail", []string{
		"eval return 1 K", "evalsha 0 1 K", "time",
		"set K v xx", "get K", "mget K", "del K", "exists K", "type K", "pexpire K 1", "pttl K",
		"hset K odd number of", "hmget K f", "hgetall K",
		"zadd K xx 0 m", "zrem K m", "zscore K m", "zmscore K m", "zcount K 0 0",
		"zrange K 0 0", "zrangebyscore K 0 0", "zremrangebyscore K 0 0",
	}},
	{danger, "a failover can grant a held lock again", []string{"wait 0 1"}},
	{warning, "replicas are counted more slowly", []string{"info server", "getex K"}},
	{warning, "waiters poll, so hand-overs are slower", []string{"publish K m", "subscribe K", "ping"}},
	{warning, "list fails", []string{"scan 0 count 1", "getrange K 0 0"}},
}

// denied reports whether an ACL forbids the command, or the server has it renamed.
// A server that lacks AUTH fails every command, which says nothing about this one.
func denied(err error) bool {
	return redis.HasErrorPrefix(err, "NOPERM") ||
		redis.HasErrorPrefix(err, "unknown command") && !strings.Contains(err.Error(), "auth")
}

// permissions tries each command, since ACL DRYRUN takes an administrator.
func (p primary) permissions(ctx context.Context, key string) (findings []finding, err error) {
	for _, n := range needs {
		var missing []string
		for _, command := range n.commands {
			words := strings.Fields(command)
			err := p.try(ctx, words, key)
			if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
				return nil, err
			}
			if denied(err) {
				missing = append(missing, words[0])
			}
		}
		if len(missing) > 0 {
			findings = append(findings, finding{n.severity, "denied: " + strings.Join(missing, ", ") + "; " + n.effect,
				"Undo any rename-command, and allow them: ACL SETUSER <user> ~" + p.prefix + "* &" + p.prefix + "* +" + strings.Join(missing, " +")})
		}
	}
	if len(findings) == 0 {
		findings = []finding{{severity: fine, fact: "every command that locks use is allowed"}}
	}
	return findings, nil
}

func (p primary) try(ctx context.Context, words []string, key string) error {
	if words[0] == "subscribe" {
		subscription := p.node.Subscribe(ctx, key)
		defer subscription.Close()
		_, err := subscription.ReceiveTimeout(ctx, subscribeTimeout)
		return err
	}
	args := make([]any, len(words))
	for i, word := range words {
		if args[i] = word; word == "K" {
			args[i] = key
		}
	}
	return p.node.Do(ctx, args...).Err()
}
