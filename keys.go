package distlock

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/distlock/distlock/internal/slot"
)

// The stored formats, which docs/keys.md describes. Later releases must read them.
const (
	queueLabel  = ":distlock:queue:"
	recordLabel = ":distlock:job:"
	fenceLabel  = "distlock:fence"
	// sharedMarker starts the value of a lock that has shared holders.
	sharedMarker = "distlock:shared:"

	uuidLen      = 36
	maxTokenHead = 52 // what comes before the owner
)

func queueKey(key string) string  { return slot.Sibling(key, queueLabel) }
func recordKey(key string) string { return slot.Sibling(key, recordLabel) }

func (l *Locker) fenceKey(key string) string {
	if l.single.Clustered() {
		return slot.Place(l.config.prefix, fenceLabel+":", slot.Of(key))
	}
	return l.config.prefix + fenceLabel
}

// lockKeyOf returns the key to which a queue or a job's record belongs.
func lockKeyOf(sibling string) (key string, ok bool) {
	for _, label := range []string{queueLabel, recordLabel} {
		key, ok = strings.CutSuffix(sibling[:max(len(sibling)-slot.SuffixLen, 0)], label)
		if ok && slot.Sibling(key, label) == sibling {
			return key, true
		}
	}
	return "", false
}

func newToken(owner string) string { return uuid.NewString() + "~" + owner }

// detachedToken marks a token as one that Resume may take over. It carries the
// TTL, so that a Resume that fails can put the lock back as it was.
func detachedToken(token string, ttl time.Duration) string {
	return fmt.Sprintf("%s+%d%s", token[:uuidLen], ttl.Milliseconds(), token[uuidLen:])
}

var tokenHead = regexp.MustCompile(`^[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}(?:\+([1-9]\d{1,12}))?~`)

// parseToken returns the owner and, for a detached token, its TTL. It returns
// false if the token is not one of ours.
func parseToken(token string) (owner string, detachedFor time.Duration, ok bool) {
	head := tokenHead.FindStringSubmatch(token)
	if head == nil {
		return "", 0, false
	}
	ms, _ := strconv.ParseInt(head[1], 10, 64) // 0 where it is absent
	return token[len(head[0]):], time.Duration(ms) * time.Millisecond, true
}
