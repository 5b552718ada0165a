-- Each read is one script, so no commit falls in the middle of it.

function operations.format()
  return call('TYPE', STORE).ok == 'hash' and call('HGET', STORE, 'format')
end

function operations.owner(channels)
  local generation, holder = unpack(call('HMGET', STORE, 'generation', 'holder'))
  return {generation, holder, listeners(channels .. generation)}
end

operations.describe = for_each(function(session)
  return describe(call('HGET', IDS, session))
end)

-- An event that an index names and the stream lacks comes back without fields, as damage.
local function event_at(id, seq)
  return call('XRANGE', key_of('events', id), seq, seq)[1] or {seq .. '-0', {}}
end

operations.find = for_each(function(wanted)
  local seq = call('HGET', key_of('keys', wanted[1]), wanted[2])
  return seq and event_at(wanted[1], seq)
end)

function operations.read(page)
  local key = key_of('events', page.id)
  if page.backward then
    return call('XREVRANGE', key, page.last, page.first, 'COUNT', page.limit)
  end
  return call('XRANGE', key, page.first, page.last, 'COUNT', page.limit)
end

function operations.read_types(page)
  local key, seqs, events = key_of('types', page.id), {}, {}
  for _, kind in ipairs(page.types) do
    local range, from, to = 'ZRANGEBYLEX', typed(kind, page.first), typed(kind, page.last)
    if page.backward then range, from, to = 'ZREVRANGEBYLEX', to, from end
    local found = call(range, key, '[' .. from, '[' .. to, 'LIMIT', 0, page.limit)
    for _, member in ipairs(found) do seqs[#seqs + 1] = tonumber(member:sub(-19)) end
  end
  table.sort(seqs, page.backward and function(a, b) return a > b end or nil)
  for index = 1, math.min(#seqs, tonumber(page.limit)) do
    events[index] = event_at(page.id, string.format('%d', seqs[index]))
  end
  return events
end

function operations.checkpoint(id)
  return call('HGET', key_of('log', id), 'checkpoint')
end

-- A list steps over a log whose key is gone or overwritten. `audit` reports it.
local function listed(id)
  return id and call('TYPE', key_of('log', id)).ok == 'hash' and describe(id)
end

local function named(index, start, after, limit)
  local from = after and '(' .. after or '[' .. start
  return call('ZRANGEBYLEX', index, from, '(' .. start .. LAST, 'LIMIT', 0, limit)
end

function operations.sessions(page)
  local index, user, logs = page.user and USERS or SESSIONS, page.user or '', {}
  local after = page.after and user .. page.after
  repeat
    local members = named(index, user .. page.start, after, page.limit - #logs)
    for _, member in ipairs(members) do
      logs[#logs + 1] = listed(call('HGET', IDS, member:sub(#user + 1))) or nil
      after = member
    end
  until #members == 0 or #logs == page.limit
  return logs
end

function operations.due(now)
  return call('ZRANGEBYSCORE', DUE, '-inf', now)
end

function operations.changes(page)
  local after, changes = page.after, {}
  repeat
    local from, count = '(' .. after, page.limit - #changes
    local found = call('ZRANGEBYSCORE', CHANGES, from, '+inf', 'WITHSCORES', 'LIMIT', 0, count)
    for index = 1, #found, 2 do
      local log = listed(found[index])
      after = found[index + 1]
      changes[#changes + 1] = log and {after, log} or nil
    end
  until #found == 0 or #changes == page.limit
  return changes
end

function operations.notes(names)
  local values = {}
  for index, name in ipairs(names) do values[index] = call('HGET', NOTES, name) end
  return values
end

function operations.note_names(page)
  return named(NOTE_NAMES, page.start, page.after, page.limit)
end

-- All that must agree about one log. A key of the wrong type makes it an error.
operations.audit = for_each(function(id)
  local log = describe(id)
  local events, types = call('XLEN', key_of('events', id)), call('ZCARD', key_of('types', id))
  local keys, stamp = call('HLEN', key_of('keys', id)), call('ZSCORE', CHANGES, id)
  if not log then return {false, events + types + keys + (stamp and 1 or 0)} end
  local session, user = log[2], call('HGET', key_of('log', id), 'user')
  local in_lists = stamp and call('ZSCORE', SESSIONS, session)
    and (not user or call('ZSCORE', USERS, user .. session))
  local indexed = call('HGET', IDS, session) == id and (log[4] == '0' or in_lists)
  return {log, events, types, indexed and 1 or 0, call('ZSCORE', DUE, session)}
end)
