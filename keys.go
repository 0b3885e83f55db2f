package distlock

import (
	"strings"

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

	uuidLen        = 36
	ownerSeparator = "~"
	maxToken       = uuidLen + len(ownerSeparator) + maxOwner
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

func newToken(owner string) string { return uuid.NewString() + ownerSeparator + owner }

// ownerOf returns the owner in a token, and false if the token is not one of ours.
func ownerOf(token string) (owner string, ok bool) {
	if len(token) < uuidLen || uuid.Validate(token[:uuidLen]) != nil {
		return "", false
	}
	if owner, ok = strings.CutPrefix(token[uuidLen:], ownerSeparator); !ok {
		return "", false
	}
	return owner, true
}
