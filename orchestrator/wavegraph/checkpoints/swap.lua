-- Replace a checkpoint only if nobody has since the caller read it.
-- KEYS: the checkpoint's hash. ARGV: the expected revision ('' for none), the new revision, the document.
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[1] then
  redis.call('HDEL', KEYS[1], '') -- Deletes nothing. A replica refuses it, so its old revision is never the verdict.
  return 0
end
redis.call('HSET', KEYS[1], 'revision', ARGV[2], 'document', ARGV[3])
return 1
