package distlock

import (
	_ "embed"

	"github.com/distlock/distlock/internal/sender"
)

// Every script is safe to run twice, since a lost reply makes the sender repeat
// it. Keys and arguments are listed for one request; a mergeable script takes
// several requests end to end. Times are in milliseconds. A script that finds
// the lock's key to be of another type replies with that type's name.

var (
	//go:embed lua/holders.lua
	luaHolders string
	//go:embed lua/waiters.lua
	luaWaiters string
	//go:embed lua/release_fast.lua
	luaReleaseFast string
	//go:embed lua/wait.lua
	luaWait string
	//go:embed lua/claim_tick.lua
	luaClaimTick string
)

// byKind holds a script twice, because only requests with the same number of
// keys can merge. An exclusive request leaves the queue out where it can, and
// so still runs while a cluster migrates its slot.
type byKind struct{ withoutQueue, withQueue *sender.Script }

func newByKind(source string) byKind {
	return byKind{sender.NewMergeableScript(source), sender.NewMergeableScript(source)}
}

// takeScript tries a lock once. For an exclusive lock it follows up a plain
// SET, which cannot tell the caller's own key or a list from a rival's lock.
//
//	Keys: lock, [queue]. Args: token, lease, limit. Reply: 1 taken, 0 busy.
var takeScript = newByKind(luaHolders + luaWaiters + `
return each(3, function(key, queue, a)
  local token, ms, limit = ARGV[a + 1], ARGV[a + 2], ARGV[a + 3] + 0
  local value, waiting = read(key), false
  if prolong(key, queue, value, token, ms) == 1 then return 1 end
  if queue and redis.call('exists', queue) == 1 then value, waiting = advance(key, queue, value) end
  if not waiting and admits(queue, value, limit) and enter(key, queue, value, token, ms, limit) then return 1 end
  return not value and otherType(key) or 0
end)`)

// renewScript gives a holder at least the lease or, if exactly is 1, just that.
//
//	Keys: lock, [queue]. Args: token, lease, exactly. Reply: 1 done, 0 lost.
var renewScript = newByKind(luaHolders + `
return each(3, function(key, queue, a)
  return prolong(key, queue, read(key), ARGV[a + 1], ARGV[a + 2], ARGV[a + 3] == '1')
end)`)

// releaseScript is the compare-and-delete. With the queue, it also hands over.
//
//	Keys: lock, [queue]. Args: token. Reply: 1 released, 0 not held.
var releaseScript = newByKind(luaReleaseFast + luaHolders + luaWaiters + `
return each(1, function(key, queue, a) return release(key, queue, ARGV[a + 1]) end)`)

// waitScript is one Locker's heartbeat for one lock. It removes, checks and
// adds entries, and hands over if the lock is free.
//
//	Keys: lock, queue.
//	Args: locker, stamp, number leaving, number to check, then the entries:
//	those leaving, those to check, those joining.
//	Reply: {-2} overtaken, or {1, ...} with one number for each entry checked or
//	joining: the lease left if it holds the lock, 0 queued, -1 missing.
var waitScript = sender.NewScript(luaHolders + luaWaiters + luaWait)

// fenceScript issues a fence above the counter and at least the floor.
//
//	Keys: lock, queue, counter. Args: token, floor. Reply: the fence, or 0 lost.
var fenceScript = sender.NewMergeableScript(luaHolders + `
local time = redis.call('time')
return each(2, function(key, queue, a, k)
  if not timeLeft(key, queue, read(key), ARGV[a + 1]) then return 0 end
  local counter = KEYS[k + 3]
  local fence = math.max(time[1] * 1000000 + time[2], (redis.call('get', counter) or 0) + 1, ARGV[a + 2] + 0)
  redis.call('set', counter, int(fence))
  return fence
end)`)

// swapScript moves a holder's place from the old token to the new.
//
//	Keys: lock, [queue]. Args: new token, old token, lease.
//	Reply: 1 exclusive, 2 shared, 0 lost.
var swapScript = newByKind(luaHolders + `
return each(3, function(key, queue, a)
  local new, old, ms, value = ARGV[a + 1], ARGV[a + 2], ARGV[a + 3], read(key)
  if prolong(key, queue, value, new, ms) == 0 then
    if not timeLeft(key, queue, value, old) then return 0 end
    if value == old then
      redis.call('set', key, new, 'px', ms)
    else
      redis.call('zrem', queue, old)
      setShared(key, queue, new, ms)
    end
  end
  return isMarker(value) and 2 or 1
end)`)

// luaRetain keeps a job's record until its tick is too old to be claimed.
const luaRetain = `
local function retain(record, tick, retention)
  if retention > 0 then redis.call('pexpire', record, int(math.max(tick - now(), 0) + retention + 1000)) end
end
`

// claimTickScript claims a tick and takes the job's lock.
//
//	Keys: lock, record. Args: token, lease, tick, attempts, retention, catching up.
//	Reply: a tickCode, then the attempt (claimed), the attempts used and the last
//	error (spent), or the server's time (ahead, expired).
var claimTickScript = sender.NewScript(luaHolders + luaRetain + luaClaimTick)

// endTickScript records how a run ended, unless another has claimed since. An
// abandoned run gets its attempt back.
//
//	Keys: record. Args: token, outcome, error, retention. Reply: 1 recorded, 0 not.
var endTickScript = sender.NewScript(luaHolders + luaRetain + `
local record = KEYS[1]
local last = redis.call('hmget', record, 'token', 'outcome', 'tick', 'attempt')
if last[1] ~= ARGV[1] or last[2] ~= 'running' then return 0 end
redis.call('hset', record, 'outcome', ARGV[2], 'error', ARGV[3], 'end', int(now()),
  'attempt', int(last[4] - (ARGV[2] == 'abandoned' and 1 or 0)))
retain(record, last[3] + 0, ARGV[4] + 0)
return 1`)

// inspectScript reads a name's state and changes nothing. It cuts a long value,
// which is then some other data and no token.
//
//	Keys: lock, queue, record. Args: the longest token.
//	Reply: {shared 1 or 0, {token, time left, ...}, live waiters, {field, value, ...}}.
var inspectScript = sender.NewMergeableScript(luaHolders + luaWaiters + `
return each(1, function(key, queue, a, k)
  local value, holders, waiters, alive = read(key), {}, 0, {}
  local kind = not value and otherType(key)
  if kind then return kind end
  if isMarker(value) then
    for _, token in ipairs(redis.call('zrangebyscore', queue, '-inf', '(' .. int(-now()))) do
      holders[#holders + 1] = token
      holders[#holders + 1] = timeLeft(key, queue, value, token)
    end
  elseif value then
    holders = {value:sub(1, ARGV[a + 1] + 0), redis.call('pttl', key)}
  end
  for _, entry in ipairs(redis.call('zrangebyscore', queue, FROM_WAITING, '+inf')) do
    local locker = parse(entry)
    alive[locker] = alive[locker] or stampIfAlive(queue, locker) and 1 or 0
    waiters = waiters + alive[locker]
  end
  return {isMarker(value) and 1 or 0, holders, waiters, redis.call('hgetall', KEYS[k + 3])}
end)`)

// peekScript reads the start of a key that could be a lock, so that List need
// not fetch other data.
//
//	Keys: any key. Args: length. Reply: that much of a string that expires, or "".
var peekScript = sender.NewMergeableScript(luaHolders + `
return each(1, function(key, _, a)
  local possible = redis.call('pttl', key) >= 0 and otherType(key) == 'string'
  return possible and redis.call('getrange', key, 0, int(ARGV[a + 1] - 1)) or ''
end)`)

// forceScript is releaseScript for an operator, who may name the wrong key.
//
//	Keys: lock, queue. Args: token. Reply: 1 released, 0 not held, -1 no expiry.
var forceScript = sender.NewScript(luaHolders + luaWaiters + `
local kind = not read(KEYS[1]) and otherType(KEYS[1])
return kind or redis.call('pttl', KEYS[1]) == -1 and -1 or release(KEYS[1], KEYS[2], ARGV[1])`)
