-- The start of every script. ARGV holds the prefix, the format, an operation's name, and its
-- argument as JSON. Numbers travel as text, since Lua would write a large one with an exponent.

local prefix, format = ARGV[1], ARGV[2]
local call = redis.call
local operations = {}

local STORE, IDS = prefix .. 'store', prefix .. 'ids'
local SESSIONS, USERS = prefix .. 'sessions', prefix .. 'users'
local DUE, CHANGES = prefix .. 'due', prefix .. 'changes'
local NOTES, NOTE_NAMES = prefix .. 'notes', prefix .. 'note-names'

-- No UTF-8 holds this byte, so it sorts after every name.
local LAST = '\255'

local function key_of(kind, id)
  return prefix .. kind .. ':' .. id
end

-- What a LogInfo is made of, or false if there is no such log.
local function describe(id)
  if not id then return false end
  local log = call('HMGET', key_of('log', id), 'session', 'epoch', 'head', 'summary')
  return log[1] and {id, log[1], log[2], log[3], log[4]}
end

-- In the index of types, so that the events of one type are neighbours and in order.
local function typed(kind, seq)
  return #kind .. ':' .. kind .. string.rep('0', 19 - #seq) .. seq
end

local function listeners(channel)
  return call('PUBSUB', 'NUMSUB', channel)[2]
end

-- One result for each item of a batch. An item's error is its result, and harms no other.
local function for_each(operation)
  return function(items)
    local results = {}
    for index, item in ipairs(items) do
      local ok, result = pcall(operation, item)
      if ok or type(result) == 'table' then
        results[index] = result
      else
        results[index] = redis.error_reply(result)
      end
    end
    return results
  end
end

local function run()
  local name = ARGV[3]
  if name ~= 'create' and name ~= 'format' and call('HGET', STORE, 'format') ~= format then
    return redis.error_reply('STOREGONE its keys are gone or were changed')
  end
  return operations[name](cjson.decode(ARGV[4]))
end
