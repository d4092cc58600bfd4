-- Raises rows to the totals of the first format. rows.lua comes before this.
-- It returns whether any row changed.

local changed = '0'

if redis.call('HSET', state, 'imported', 1) == 1 then
  for _, field in ipairs({ 'joined', 'fresh', 'expected' }) do
    redis.call('HINCRBY', state, field, 1)
  end
end

local function raise(key, id, units)
  if count(key, id) >= tonumber(units) then return false end
  changed = '1'
  return redis.call('HSET', key, id, units) == 1
end

for _, page in ipairs(read_pages(1)) do
  write_page(page, raise)
end
return { changed }
