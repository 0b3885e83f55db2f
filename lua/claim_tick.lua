local key, record = KEYS[1], KEYS[2]
local token, ms, tick = ARGV[1], ARGV[2], ARGV[3] + 0
local attempts, retention, catchingUp = ARGV[4] + 0, ARGV[5] + 0, ARGV[6] == '1'
local CLAIMED, BUSY, SUCCEEDED, OVERTAKEN, PENDING, SPENT, AHEAD, EXPIRED = 1, 0, -1, -2, -3, -4, -5, -6

local last = redis.call('hmget', record, 'tick', 'token', 'attempt', 'outcome', 'start', 'end', 'error')
local lastTick, lastToken, outcome = last[1] and last[1] + 0, last[2], last[4]
local value = read(key)
local kind = not value and otherType(key)
if kind then return kind end

local attempt = 1
if lastToken == token then
  -- A repeat. Its caller has not started, so it may take a lapsed lock again.
  if outcome ~= 'running' then return {PENDING} end
  attempt = last[3] + 0
elseif tick > now() + 60000 then
  return {AHEAD, now()}
elseif retention > 0 and tick + retention <= now() then
  return {EXPIRED, now()}
elseif lastTick == tick then
  local used = last[3] + 0
  if outcome == 'succeeded' then return {SUCCEEDED} end
  if outcome == 'running' and value == lastToken then return {PENDING} end
  if used >= attempts then return {SPENT, used, last[7] or ''} end
  local backOff = outcome == 'abandoned' and 0 or math.min(1000 * 2 ^ (used - 1), 60000)
  if now() < (last[6] or last[5]) + backOff then return {PENDING} end
  attempt = used + 1
elseif lastTick and lastTick > tick or not lastTick and catchingUp then
  return {OVERTAKEN}
end

if prolong(key, nil, value, token, ms) == 0 and (value or not enter(key, nil, value, token, ms, 0)) then
  return {BUSY}
end
-- Deleting clears the last run's end, error and expiry.
redis.call('del', record)
redis.call('hset', record, 'tick', ARGV[3], 'token', token, 'attempt', int(attempt),
  'outcome', 'running', 'start', int(now()))
-- The run may outlast a short retention, which applies once it has ended.
retain(record, tick, retention > 0 and math.max(retention, 86400000) or 0)
return {CLAIMED, attempt}
