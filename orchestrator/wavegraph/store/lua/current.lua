#!lua flags=no-writes
-- Takes: graph. Returns its newest version that has a live worker; failing that its newest; failing that nothing.

local versions = redis.call('ZRANGE', prefix .. 'versions:' .. take(), 0, -1, 'REV')
for _, version in ipairs(versions) do
  if redis.call('ZCOUNT', prefix .. 'serving:' .. version, now, '+inf') > 0 then return version end
end
return versions[1] or false
