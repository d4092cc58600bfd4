-- What the scripts that write rows share. layout.go and state.go describe the keys.
--
-- KEYS[1] is the lane's state. Then each page that is written has two keys: its book's index, and its own.
-- Its arguments are the book, the page's number, the number of rows, and each row's id and units.

local state = KEYS[1]

local function count(key, field)
  return tonumber(redis.call('HGET', key, field)) or 0
end

-- This makes an interval in the state cover another too.
local function widen(field, from, to)
  local old_from, old_to = string.match(redis.call('HGET', state, field) or '', '^(-?%d+) (-?%d+)$')
  if old_from and tonumber(old_from) < tonumber(from) then from = old_from end
  if old_to and tonumber(old_to) > tonumber(to) then to = old_to end
  redis.call('HSET', state, field, from .. ' ' .. to)
end

local function mark_book(page)
  widen('loss:' .. page.book, '0', '9000000000000000')
end

local function read_pages(at)
  local pages = {}
  for k = 2, #KEYS, 2 do
    local page = { index = KEYS[k], key = KEYS[k + 1], book = ARGV[at], number = ARGV[at + 1], first = at + 3 }
    at = page.first + 2 * tonumber(ARGV[at + 2])
    page.last = at - 2
    pages[#pages + 1] = page
  end
  return pages
end

-- Redis does not undo a script that fails. So a corrupt key or value only marks its book as incomplete, and the
-- script goes on.
local function write_page(page, write_row)
  local made, failed = 0, false
  for at = page.first, page.last, 2 do
    local ok, is_new = pcall(write_row, page.key, ARGV[at], ARGV[at + 1])
    if not ok then
      failed = true
    elseif is_new then
      made = made + 1
    end
  end
  if made > 0 then
    redis.pcall('HINCRBY', page.index, page.number, made)
    redis.pcall('HINCRBY', page.index, 'all', made)
    redis.pcall('HINCRBY', state, 'book:' .. page.book, made)
  end
  if failed then mark_book(page) end
end

