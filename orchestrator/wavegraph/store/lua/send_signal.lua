#!lua
-- uses blobs
-- uses runs
-- uses signals
-- uses encryption
-- Keeps a signal that was sent to a key, and offers it if a receive waits for it. Returns 'accepted', also for a repeat,
-- or 'full'. All that it stores expires by itself.
---@param token     string  Random. It names the signal.
---@param identity  string  Equal for the signal and its repeats. It is the token if the sender gave no id.
---@param plain_identity string  What that was before the cluster had a digest key. See store/shared_digests.py.
---@param has_key   boolean Without one, the reply is 'keyed' if the cluster has a digest key.
---@param address   string
---@param signal    string
---@param values    pairs   The signal's value, if it is too long to be its own ref.
---@param blobs     list
---@param keep      number  In seconds.
---@param most_kept number
---@param plain_client string?

local REPLAY_SECONDS = 300 -- For so long this very call is recognized, however short `keep` is.

for _, seen in ipairs(redis.call('MGET', keys.signal_id(identity), keys.signal_id(plain_identity))) do
  local seen_token, seen_until = split(seen or '- 0')
  if seen_token == token or tonumber(seen_until) > now then return 'accepted' end
end
require_cluster_key(plain_client)
if not has_key and redis.call('EXISTS', keys.digest_key()) == 1 then return 'keyed' end

local kept = keys.kept_signals(address)
if redis.call('ZCARD', kept) >= most_kept then
  for _, each in ipairs(redis.call('ZRANGE', kept, 0, -1)) do
    if not expiry_of(each) then redis.call('ZREM', kept, each) end
  end
  if redis.call('ZCARD', kept) >= most_kept then return 'full' end
end

local expires, key = now + keep, keys.signal(token)
local remembered_until = math.max(now + REPLAY_SECONDS, identity == token and 0 or expires)
redis.call('SET', keys.signal_id(identity), member(token, seconds(expires)), 'PX', milliseconds_until(remembered_until))
local number = redis.call('INCR', keys.signal_counter())
redis.call('HSET', key, 'address', address, 'number', number, 'expires', seconds(expires), 'signal', signal)
if values[1] then redis.call('HSET', key, 'ref', values[1], 'value', values[2]) end
redis.call('PEXPIRE', key, milliseconds_until(expires))
hold_blobs('signal ' .. token, blobs, expires)
keep_signal(token)
match_signals(address)
return 'accepted'
