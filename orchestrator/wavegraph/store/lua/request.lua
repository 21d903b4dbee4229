#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses encryption
-- Adds a client's request to a run's inbox, if its conditions hold. Returns 'accepted', 'refused' or 'unknown', or
-- 'superseded' for the retry of a run that is not the latest of its series.
-- The run shows as running until the engine has seen the fact, so that nobody reads the earlier result meanwhile.
---@param uid            string
---@param operation      string   Its id. The replay of an accepted request is accepted, and adds nothing.
---@param fact           string
---@param format         number   Of the fact.
---@param values         pairs
---@param private        pairs
---@param blobs          list
---@param ended_revision string?  The run must have ended, at this revision. Without it, the run must not have ended.
---@param question       string?  This question must be open, and is closed.
---@param expected       string?  See `has_changed`.
---@param cancels        boolean  The run accepts no answer after this request.
---@param most_signals   number?  The request is a signal, and the run may be sent so many in all.
---@param opening        number?  A parent's cancel or retry is for this opening of its wait. See store/children.py.
---@param refused_wait   string?  This wait of the run must have started no child.
---@param key_ids        string?  The client's encryption keys. If it lacks one, the reply is the run's features, in a list.
---@param plain_client   string?

local status, revision, fault, is_cancelling, features =
  unpack(redis.call('HMGET', keys.run(uid), 'status', 'revision', 'fault', 'cancelling', 'features'))
if not status then return 'unknown' end
if lacks_key(features, key_ids) then return {features} end
if redis.call('SISMEMBER', keys.requests(uid), operation) == 1 then return 'accepted' end
require_cluster_key(plain_client)

if has_changed(uid, expected) then return 'refused' end
if refused_wait and redis.call('ZSCORE', keys.children(uid), refused_wait) then return 'refused' end
if opening then -- Each opening retries the child at most once, and cancels it only if no later one wants it.
  local latest = tonumber(redis.call('HGET', keys.run(uid), 'opening')) or 0
  if opening < latest or (ended_revision and opening == latest) then return 'refused' end
end
if ended_revision then
  if not ENDED[status] or revision ~= ended_revision then return 'refused' end
  local series, number = unpack(redis.call('HMGET', keys.run(uid), 'series', 'number'))
  if series then
    local latest, deleted = unpack(redis.call('HMGET', keys.series(series), 'latest', 'deleted'))
    if latest ~= number or deleted == number then return 'superseded' end
  end
  redis.call('HDEL', keys.run(uid), 'fault', 'errors', 'cancelling', 'withdrawn')
  if fault then add_fact(uid, '{"type":"recovered"}') end -- The quarantine deleted its tasks, so they are sent anew.
elseif ENDED[status] or (question and (is_cancelling or not remove_entry(QUESTIONS, uid, question))) then
  return 'refused'
end
if most_signals then
  if tonumber(redis.call('HGET', keys.run(uid), 'signals') or 0) >= most_signals then return 'refused' end
  redis.call('HINCRBY', keys.run(uid), 'signals', 1)
end
if opening then redis.call('HSET', keys.run(uid), 'opening', opening) end
if opening and cancels then redis.call('HSET', keys.run(uid), 'withdrawn', 1) end
if cancels then redis.call('HSET', keys.run(uid), 'cancelling', 1) end

redis.call('SADD', keys.requests(uid), operation)
call_with('HSET', keys.values(uid), values)
call_with('HSET', keys.private(uid), private)
hold_blobs_for_run(uid, blobs)
redis.call('HSET', keys.run(uid), 'requested', add_fact(uid, fact, format))
set_status(uid, 'running')
wake(uid)
return 'accepted'
