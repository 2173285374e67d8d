"""Tasks in Redis: a hash for each, and a stream of the unfinished ones.

Every entry of the stream is pending in one consumer group, and its idle time there is the age of its lease. So Redis's
own clock decides who is late, and orphans are found in the order of their making. Each operation is one round trip.
A worker attends by subscribing to a channel of its own, which lasts for as long as its connection.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from briskmcp.store.redis.store import RedisStore, milliseconds
from briskmcp.store.tasks import BY_CLIENT, BY_HOLDER, CHANNEL, HOLDER_MARK, Late, Notes, TaskTable, Then

_TASK, _NOTE = "task:", "note:"
_MOST_LATE = 20_000
# KEYS[1] is the stream. ARGV begins with the operation, the prefix of the hashes and the channel.
_SCRIPT = f"""
local stream, prefix, channel = KEYS[1], ARGV[2], ARGV[3]
local call, operations = redis.call, {{}}

local function lease(entry, ...)
  call('XCLAIM', stream, 'workers', 'holder', 0, entry, 'FORCE', 'JUSTID', ...)
end
local function add_notes(id, first)
  for i = first, #ARGV, 2 do call('HSETNX', prefix .. id, '{_NOTE}' .. ARGV[i], ARGV[i + 1]) end
end
local function drop(entry)
  call('XACK', stream, 'workers', entry)
  call('XDEL', stream, entry)
end
local function finish(id, entry)
  for _, field in ipairs(call('HKEYS', prefix .. id)) do
    if field ~= 'state' then call('HDEL', prefix .. id, field) end
  end
  drop(entry)
end
local function entry_of(id, holder)
  local found = call('HMGET', prefix .. id, 'entry', 'holder')
  return (holder == nil or found[2] == holder) and found[1]
end

function operations.create(id, holder, state, attempts, ttl)
  if call('EXISTS', stream) == 0 then call('XGROUP', 'CREATE', stream, 'workers', '$', 'MKSTREAM') end
  local entry = call('XADD', stream, '*', 'task', id)
  lease(entry)
  call('HSET', prefix .. id, 'state', state, 'holder', holder, 'attempts', attempts, 'entry', entry)
  call('PEXPIRE', prefix .. id, ttl)
  add_notes(id, 9)
end

function operations.write(id, holder, state, attempts, after)
  local entry = entry_of(id, holder)
  if not entry then return 0 end
  call('HSET', prefix .. id, 'attempts', attempts)
  add_notes(id, 9)
  if state ~= '' then
    call('HSET', prefix .. id, 'state', state)
    call('PUBLISH', channel, '{BY_HOLDER}' .. id)
  end
  if after == 'finish' then finish(id, entry) end
  if after == 'release' then
    call('HSET', prefix .. id, 'holder', '')
    lease(entry, 'TIME', 1)
  end
  return 1
end

function operations.noted(id)
  local noted = {{}}
  for i = 5, #ARGV do
    if call('HEXISTS', prefix .. id, '{_NOTE}' .. ARGV[i]) == 1 then table.insert(noted, ARGV[i]) end
  end
  return noted
end

function operations.answer(id)
  if not entry_of(id) then return end
  add_notes(id, 5)
  call('PUBLISH', channel, '{BY_CLIENT}' .. id)
end

function operations.cancel(id, state)
  local entry = entry_of(id)
  if not entry then return end
  call('HSET', prefix .. id, 'state', state)
  finish(id, entry)
  call('PUBLISH', channel, '{BY_CLIENT}' .. id)
end

function operations.renew()
  local lost = {{}}
  for i = 4, #ARGV, 2 do
    local entry = entry_of(ARGV[i], ARGV[i + 1])
    if entry then lease(entry) else table.insert(lost, ARGV[i]) end
  end
  return lost
end

function operations.late(idle, workers)
  local late, subscribers = {{}}, {{}}
  call('DEL', prefix) -- a write that changes nothing, which a server that is no longer the primary refuses
  if call('EXISTS', stream) == 0 then return late end
  for _, pending in ipairs(call('XPENDING', stream, 'workers', 'IDLE', idle, '-', '+', {_MOST_LATE})) do
    local entry = pending[1]
    local id = call('XRANGE', stream, entry, entry)[1][2][2]
    local holder = call('HGET', prefix .. id, 'holder')
    if holder then
      local worker = string.match(holder, '^[^.]*')
      subscribers[worker] = subscribers[worker] or redis.pcall('PUBSUB', 'NUMSUB', workers .. worker)[2] or 0
      table.insert(late, {{id, holder, pending[3], subscribers[worker]}})
    else
      drop(entry) -- the task has expired
    end
  end
  return late
end

function operations.take(holder, idle)
  local taken = {{}}
  for i = 6, #ARGV, 2 do
    local id, entry = ARGV[i], entry_of(ARGV[i], ARGV[i + 1])
    if entry and #call('XPENDING', stream, 'workers', 'IDLE', idle, entry, entry, 1) > 0 then
      call('HSET', prefix .. id, 'holder', holder)
      lease(entry)
      table.insert(taken, {{id, call('HGET', prefix .. id, 'attempts')}})
    end
  end
  return taken
end

return operations[ARGV[1]](ARGV[4], ARGV[5], ARGV[6], ARGV[7], ARGV[8])
"""
# Apart from the others, since every poll runs it.
_READ_WITHIN = """
local size = redis.call('HSTRLEN', KEYS[1], 'state')
return size > tonumber(ARGV[1]) and size or redis.call('HGET', KEYS[1], 'state')
"""


def _flat(pairs: Mapping[str, Any]) -> list[Any]:
    return [part for pair in pairs.items() for part in pair]


class RedisTasks(TaskTable):
    def __init__(self, store: RedisStore, lease: float) -> None:
        super().__init__(lease)
        self._store = store
        self._prefix = store.prefix + _TASK
        self._places = self._prefix.encode(), (store.channel_prefix + CHANNEL).encode()

    async def _operate(self, operation: str, *values: Any) -> Any:
        return await self._store.evaluate(_SCRIPT, "tasks", operation, *self._places, *values)

    async def create(self, task_id: str, holder: str, state: bytes, notes: Notes, attempts: int, ttl: float) -> None:
        await self._operate("create", task_id, holder, state, attempts, milliseconds(ttl), *_flat(notes))

    async def read(self, task_id: str) -> bytes | None:
        state: bytes | None = await self._store.command("HGET", self._prefix + task_id, "state")
        return state

    async def read_within(self, task_id: str, most: int) -> bytes | int | None:
        found: bytes | int | None = await self._store.evaluate(_READ_WITHIN, _TASK + task_id, most)
        return found

    async def noted(self, task_id: str, keys: Sequence[str]) -> set[str]:
        return {key.decode() for key in await self._operate("noted", task_id, *keys)}

    async def notes(self, task_id: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        if keys is None:
            fields = await self._store.command("HGETALL", self._prefix + task_id)
            return {
                name[len(_NOTE) :]: note for key, note in fields.items() if (name := key.decode()).startswith(_NOTE)
            }
        found = keys and await self._store.command("HMGET", self._prefix + task_id, *(_NOTE + key for key in keys))
        return {key: note for key, note in zip(keys, found, strict=True) if isinstance(note, bytes)}

    async def write(
        self, task_id: str, holder: str, state: bytes | None, notes: Notes, attempts: int, then: Then = "keep"
    ) -> bool:
        return bool(await self._operate("write", task_id, holder, state or b"", attempts, then, *_flat(notes)))

    async def answer(self, task_id: str, notes: Notes) -> None:
        await self._operate("answer", task_id, *_flat(notes))

    async def cancel(self, task_id: str, state: bytes) -> None:
        await self._operate("cancel", task_id, state)

    async def renew(self, holders: Mapping[str, str]) -> list[str]:
        return [task_id.decode() for task_id in await self._operate("renew", *_flat(holders))]

    async def attend(self) -> None:
        await self._store.subscribe(HOLDER_MARK + self.worker, _ignore)

    def leave(self) -> None:
        """The subscription ends with its event loop."""

    async def _late(self, among: Collection[str] | None) -> list[Late]:
        found = await self._operate("late", milliseconds(self.lease / 2), self._store.channel_prefix)
        # A worker with no subscription may only be making a new one.
        leases = [Late(name.decode(), by.decode(), idle / 1000, bool(heard) or None) for name, by, idle, heard in found]
        return [late for late in leases if among is None or late.task_id in among]

    async def _take(self, holder: str, orphans: Sequence[Late]) -> dict[str, int]:
        holders = {late.task_id: late.holder for late in orphans}
        taken = await self._operate("take", holder, milliseconds(self.lease / 2), *_flat(holders))
        return {task_id.decode(): int(attempts) for task_id, attempts in taken}


def _ignore(message: bytes | None) -> None:
    pass
