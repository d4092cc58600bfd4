-- Changes the hash KEYS[1]. ARGV is the new revision, a mode, and pairs of field
-- and value, where an empty value deletes the field. In the mode 'restore' it
-- writes only if there is no hash. It returns how many of the fields were there.
local key, found = KEYS[1], 0
if ARGV[2] == 'restore' and redis.call('EXISTS', key) == 1 then return 0 end
for i = 3, #ARGV, 2 do
  local field, value = ARGV[i], ARGV[i + 1]
  found = found + redis.call('HEXISTS', key, field)
  if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
end
redis.call('HSET', key, 'revision', ARGV[1])

-- Nodes end overrides by their own clocks. What has ended stays an hour more, in
-- case this server's clock is ahead of theirs.
local GRACE = 3600 * 1000
local now = redis.call('TIME')[1] * 1000
local latest, fields = now, redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local readable, ends = pcall(function() return cjson.decode(fields[i + 1]).until_ms + 0 end)
  if readable and ends + GRACE < now then
    redis.call('HDEL', key, fields[i])
  elseif readable then
    latest = math.max(latest, ends)
  end
end
redis.call('PEXPIREAT', key, string.format('%.0f', math.min(latest, now + 367 * 86400 * 1000) + GRACE))
return found
