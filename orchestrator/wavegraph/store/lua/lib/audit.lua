-- The audit log. Each action has a sorted set of its own, so that many deletes cannot push a pause out.
-- An entry is JSON with a random id. Its score is its time in milliseconds, made unique across the actions.

-- A script that acts and writes its entry can tell its own replay by this.
local function is_audited(action, entry) return redis.call('ZSCORE', keys.audit(action), entry) end

local function audit(action, entry)
  local time = math.max(math.floor(now * 1000), (tonumber(redis.call('GET', keys.audit_clock())) or 0) + 1)
  redis.call('SET', keys.audit_clock(), string.format('%.0f', time))
  redis.call('ZADD', keys.audit(action), 'NX', time, entry)
  redis.call('ZREMRANGEBYRANK', keys.audit(action), 0, -MOST_AUDITED - 1)
end
