-- Redis undoes nothing when a script fails. Memory, the disk and the server's role are checked
-- before a script with flags starts. What else could stop it half-way is checked by `commit`.

local KINDS = {XADD = 'stream', HSET = 'hash', HDEL = 'hash', ZADD = 'zset', ZREM = 'zset'}

local function commit(plan)
  local checked, unlinked = {}, {}
  for _, command in ipairs(plan) do
    local name, key = command[1], command[2]
    if not checked[name .. key] then
      checked[name .. key] = true
      if not redis.acl_check_cmd(unpack(command)) then
        error({err = 'NOPERM this user may not run ' .. name .. ' on ' .. key})
      end
      if name == 'UNLINK' then
        unlinked[key] = true
      elseif not unlinked[key] then
        local kind = call('TYPE', key).ok
        if kind ~= 'none' and kind ~= KINDS[name] then
          error({err = 'WRONGTYPE ' .. key .. ' is a ' .. kind .. ', not a ' .. KINDS[name]})
        end
      end
    end
  end
  for _, command in ipairs(plan) do call(unpack(command)) end
  return 'done'
end

local function add(plan, ...)
  plan[#plan + 1] = {...}
end

local function next_of(text)
  return string.format('%d', text + 1)
end

local function is_over(generation)
  return call('HGET', STORE, 'generation') ~= generation
end

local function plan_erasure(plan, id)
  local log = call('HMGET', key_of('log', id), 'session', 'user')
  for _, kind in ipairs({'log', 'events', 'types', 'keys'}) do
    add(plan, 'UNLINK', key_of(kind, id))
  end
  add(plan, 'ZREM', CHANGES, id)
  if not log[1] then return end
  add(plan, 'HDEL', IDS, log[1])
  add(plan, 'ZREM', SESSIONS, log[1])
  add(plan, 'ZREM', DUE, log[1])
  if log[2] then add(plan, 'ZREM', USERS, log[2] .. log[1]) end
end

-- The events come first: a stream that already goes beyond them refuses the very first write.
local function plan_growth(plan, new, session, old_user)
  local id, log = new.id, key_of('log', new.id)
  for _, event in ipairs(new.events) do
    local seq, kind, key, envelope, data = unpack(event)
    add(plan, 'XADD', key_of('events', id), seq .. '-0', 'envelope', envelope, 'data', data)
    add(plan, 'ZADD', key_of('types', id), '0', typed(kind, seq))
    if key ~= cjson.null then add(plan, 'HSET', key_of('keys', id), key, seq) end
  end
  add(plan, 'HSET', log, 'head', new.events[#new.events][1], 'summary', new.summary)
  if new.checkpoint then add(plan, 'HSET', log, 'checkpoint', new.checkpoint) end
  add(plan, 'ZADD', SESSIONS, '0', session)
  if old_user and old_user ~= new.user then
    add(plan, 'ZREM', USERS, old_user .. session)
    add(plan, 'HDEL', log, 'user')
  end
  if new.user and old_user ~= new.user then
    add(plan, 'ZADD', USERS, '0', new.user .. session)
    add(plan, 'HSET', log, 'user', new.user)
  end
  add(plan, unpack(new.wake_at and {'ZADD', DUE, new.wake_at, session} or {'ZREM', DUE, session}))
  local stamp = next_of(call('HGET', STORE, 'stamp'))
  add(plan, 'HSET', STORE, 'stamp', stamp)
  add(plan, 'ZADD', CHANGES, stamp, id)
end

local function is_repeat(append)
  local events = append.events
  local stored = call('XRANGE', key_of('events', append.id), events[1][1], events[#events][1])
  for index, event in ipairs(events) do
    local fields = stored[index] and stored[index][2]
    if not fields or fields[2] ~= event[4] or fields[4] ~= event[5] then return false end
  end
  return true
end

operations.append = for_each(function(append)
  if is_over(append.generation) then return 'taken over' end
  local session, epoch, head, user =
    unpack(call('HMGET', key_of('log', append.id), 'session', 'epoch', 'head', 'user'))
  if not session then return 'deleted' end
  if epoch ~= append.epoch then return 'fenced' end
  if head ~= append.expected then return is_repeat(append) and 'done' or head end
  local plan = {}
  plan_growth(plan, append, session, user)
  return commit(plan)
end)

operations.activate = for_each(function(wanted)
  if is_over(wanted.generation) then return 'taken over' end
  local session = wanted.session
  local log = describe(call('HGET', IDS, session))
  if log then
    commit({{'HSET', key_of('log', log[1]), 'epoch', next_of(log[3])}})
    return describe(log[1])
  end
  local key = key_of('log', wanted.id)
  commit({
    {'HSET', key, 'session', session, 'epoch', '1', 'head', '0', 'summary', wanted.summary},
    {'HSET', IDS, session, wanted.id},
    {'ZREM', SESSIONS, session},
  })
  return describe(wanted.id)
end)

function operations.delete(fence)
  if is_over(fence.generation) then return 'taken over' end
  local epoch = call('HGET', key_of('log', fence.id), 'epoch')
  if epoch and epoch ~= fence.epoch then return 'fenced' end
  local plan = {}
  plan_erasure(plan, fence.id)
  return commit(plan)
end

-- An `attempt` is random, and lets a call whose reply was lost be sent again.
function operations.insert(new)
  local key = key_of('log', new.id)
  local namesake, attempt = unpack(call('HMGET', key, 'session', 'attempt'))
  if attempt == new.attempt then return false end
  if namesake and namesake ~= new.session then return namesake end
  local old = describe(call('HGET', IDS, new.session))
  if old and old[4] ~= '0' and not new.replace then return new.session end
  local plan = {}
  if old then plan_erasure(plan, old[1]) end
  plan_erasure(plan, new.id)
  plan_growth(plan, new, new.session, false)
  add(plan, 'HSET', key, 'session', new.session, 'epoch', new.epoch, 'attempt', new.attempt)
  add(plan, 'HSET', IDS, new.session, new.id)
  commit(plan)
  return false
end

function operations.write_notes(notes)
  local plan = {}
  for name, value in pairs(notes) do
    if value == cjson.null then
      add(plan, 'HDEL', NOTES, name)
      add(plan, 'ZREM', NOTE_NAMES, name)
    else
      add(plan, 'HSET', NOTES, name, value)
      add(plan, 'ZADD', NOTE_NAMES, '0', name)
    end
  end
  return commit(plan)
end

function operations.create()
  if call('EXISTS', STORE, IDS, SESSIONS, USERS, DUE, CHANGES, NOTES, NOTE_NAMES) == 0 then
    call('HSET', STORE, 'format', format, 'generation', '0', 'holder', '', 'stamp', '0')
  end
end

function operations.claim(claim)
  local generation, attempt = unpack(call('HMGET', STORE, 'generation', 'attempt'))
  if attempt ~= claim.attempt then
    generation = next_of(generation)
    call('HSET', STORE, 'generation', generation, 'holder', claim.holder, 'attempt', claim.attempt)
  end
  return generation
end

-- The lock names a channel, and is free once nobody listens there.
function operations.lock(channel)
  local holder = call('HGET', STORE, 'lock')
  if holder and holder ~= channel and listeners(holder) > 0 then return false end
  call('HSET', STORE, 'lock', channel)
  return true
end

-- So does each named lock.
local LOCKS = prefix .. 'locks'

function operations.take_lock(lock)
  local holder = call('HGET', LOCKS, lock.name)
  if holder and holder ~= lock.channel and listeners(holder) > 0 then return false end
  call('HSET', LOCKS, lock.name, lock.channel)
  return true
end

function operations.give_back_lock(lock)
  return call('HGET', LOCKS, lock.name) == lock.channel and call('HDEL', LOCKS, lock.name)
end

-- Of holders that died, since nobody may ask for those names again.
function operations.sweep_locks()
  local held = call('HGETALL', LOCKS)
  for at = 1, #held, 2 do
    if listeners(held[at + 1]) == 0 then call('HDEL', LOCKS, held[at]) end
  end
end
