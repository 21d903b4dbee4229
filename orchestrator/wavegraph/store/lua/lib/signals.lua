-- The index in which signals that were sent to a key meet the receives that wait for it. An address stands for one name
-- and key. It has the signals that are kept, in the order of sending, and the receives that are listed, oldest first.
--
-- The first signal is offered to the first receive, by a fact in its run's inbox. Both leave the address then, but the
-- signal itself stays stored until that run's commit has settled the offer: it was taken, or it returns to its place.
-- So a signal is at every moment in exactly one of three places: kept, offered to one run, or in one run's record.

-- How much more this script may match, in units of about a microsecond. The outbox takes up what is left.
local match_budget = 12000

local function milliseconds_until(time) return string.format('%d', math.ceil((time - now) * 1000)) end

local function expiry_of(token)
  local expires = tonumber(redis.call('HGET', keys.signal(token), 'expires'))
  return expires and expires > now and expires or nil
end

-- Puts a signal in its place at its address, and returns that. Redis deletes the address with its last signal.
local function keep_signal(token)
  local expires = expiry_of(token)
  if not expires then return nil end
  local address, number = unpack(redis.call('HMGET', keys.signal(token), 'address', 'number'))
  redis.call('ZADD', keys.kept_signals(address), number, token)
  for _, only_if in ipairs({'NX', 'GT'}) do
    redis.call('PEXPIRE', keys.kept_signals(address), milliseconds_until(expires), only_if)
  end
  return address
end

local function list_receive(uid, wait, addresses, since)
  redis.call('HSET', keys.run_receives(uid), wait, table.concat(addresses, ' '))
  for _, address in ipairs(addresses) do redis.call('ZADD', keys.receives(address), since, member(uid, wait)) end
end

local function unlist_receive(uid, wait)
  for address in string.gmatch(redis.call('HGET', keys.run_receives(uid), wait) or '', '%S+') do
    redis.call('ZREM', keys.receives(address), member(uid, wait))
  end
  redis.call('HDEL', keys.run_receives(uid), wait)
end

-- Returns whether the run has the offer. One that is gone, quarantined or damaged is passed over. A retry lists the
-- receives of a quarantined run again.
local function offer(uid, wait, token)
  local status = redis.pcall('HGET', keys.run(uid), 'status')
  if type(status) ~= 'string' or ENDED[status] then return false end
  local signal, ref, value = unpack(redis.call('HMGET', keys.signal(token), 'signal', 'ref', 'value'))
  local fact = string.format('{"type":"signal_offered","wait":"%s","token":"%s","signal":%s}', wait, token, signal)
  local is_added, number = pcall(function()
    if ref then redis.call('HSET', keys.values(uid), ref, value) end
    hold_blobs_for_run(uid, blobs_of('signal ' .. token))
    return add_fact(uid, fact, FORMAT)
  end)
  if not is_added then return false end
  match_budget = match_budget - 150 - #(value or '') / 300
  redis.pcall('SADD', keys.run_offers(uid), token)
  redis.call('HSET', keys.run(uid), 'requested', number)
  set_status(uid, 'running')
  wake(uid)
  return true
end

-- Offers the address's signals to its receives, until one of the two runs out. A script that belongs to one run gives
-- that as `own_uid`, and leaves any other run to the outbox.
local function match_signals(address, own_uid)
  while true do
    local token = redis.call('ZRANGE', keys.kept_signals(address), 0, 0)[1]
    local receive = token and redis.call('ZRANGE', keys.receives(address), 0, 0)[1]
    if not receive then return end
    local uid, wait = split(receive)
    if match_budget <= 0 or (own_uid and uid ~= own_uid) then
      return post(SIGNALS_TOPIC, string.format('%d ["%s"]', BASE_FORMAT, address))
    end
    match_budget = match_budget - 30
    if not expiry_of(token) then
      redis.call('ZREM', keys.kept_signals(address), token)
    else
      if offer(uid, wait, token) then redis.call('ZREM', keys.kept_signals(address), token) end
      redis.call('ZREM', keys.receives(address), receive)
      pcall(unlist_receive, uid, wait)
    end
  end
end

-- Returns the address to which the signal has gone back, if it has.
local function settle_offer(uid, token, is_taken)
  if redis.call('SREM', keys.run_offers(uid), token) == 0 then return nil end
  if not is_taken then return keep_signal(token) end
  redis.call('UNLINK', keys.signal(token))
  release_blobs('signal ' .. token)
end

-- Stores one step's changes to the index, and then matches at each address that they have added to. The address with
-- the earliest signal goes first, so that a receive of several names gets the signal that was sent first.
local function store_receives(uid, changes)
  local addresses, earliest = {}, {}
  local function note(address)
    local number = address and redis.call('ZRANGE', keys.kept_signals(address), 0, 0, 'WITHSCORES')[2]
    if not number then return end
    if not earliest[address] then addresses[#addresses + 1] = address end
    earliest[address] = tonumber(number)
  end
  for _, change in ipairs(changes) do
    if change.token then
      note(settle_offer(uid, change.token, change.is_taken))
    elseif change.since then
      list_receive(uid, change.wait, change.addresses, seconds(change.since))
      for _, address in ipairs(change.addresses) do note(address) end
    else
      unlist_receive(uid, change.wait)
    end
  end
  table.sort(addresses, function(one, other) return earliest[one] < earliest[other] end)
  for _, address in ipairs(addresses) do match_signals(address, uid) end
end
