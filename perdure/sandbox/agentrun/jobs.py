"""A script in the sandbox's background, followed by short calls that are safe to repeat.

One long call could not be interrupted, would show nothing until its end, and would be cut off by
the service's own time limit.
"""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator

from perdure.eventstore.events import new_id
from perdure.sandbox.agentrun.channel import Channel

CHUNK_BYTES = 3 * 2**16  # a multiple of 3, so that the chunks' base64 can be joined
INLINE_BYTES = 2**14  # Linux takes 128 KiB in one argument
ORPHAN_SECONDS = 60  # without a poll, after which whoever started it counts as dead

# `set -m` gives each background job a process group. The mark finds what has left its group.
_SUPERVISE = r"""
set -m
PERDURE_JOB=$id bash -c "$(<script)" <in >out 2>err & job=$!
(
  polled=$SECONDS
  while [ -d began -a ! -e stop ] && ((SECONDS - polled < orphan)); do
    sleep 0.1
    if [ -e poll ]; then rm poll; polled=$SECONDS; fi
    if ((most)) && (($(stat -c %s out) > most)); then break; fi
  done
  kill -KILL -- -$job
) & watch=$!
wait $job; code=$?
kill -KILL -- -$job -$watch
for round in {1..20}; do
  marked=$(grep -lsxzF PERDURE_JOB=$id /proc/[0-9]*/environ)
  [ "$marked" ] || break
  kill -KILL ${marked//[^0-9]/ }
done
echo $code >code
"""

# The code is read first: once it is there, the output is whole.
_POLL = r"""
: >poll
for ((n = 0; SECONDS < 10; n++)); do
  [ -s code ] && break
  if ((n < 30)); then sleep 0.005; continue; fi
  ((eager)) && [ -e out ] && (($(stat -c %s out) > offset)) && break
  sleep 0.1
done
code=; [ -s code ] && read code <code
printf '<%s:' "$code"
[ -s out ] && tail -c +$((offset + 1)) out | head -c $chunk | base64 -w0
printf :
[ -s err ] && head -c 8000 err | base64 -w0
printf '>'
"""
_ANSWER = re.compile(r"<(\d*):([\w+/=]*):([\w+/=]*)>\s*\Z", re.ASCII)


class Job:
    def __init__(
        self, channel: Channel, script: str, data: bytes = b"", most_bytes: int = 0
    ) -> None:
        self._channel, self._most_bytes, self._id = channel, most_bytes, new_id()
        self._files = {"script": script.encode(errors="replace"), "in": data}
        self._folder = f"/tmp/.perdure-{self._id}"  # out of the reach of `rm -r /tmp/*`
        self._offset = 0
        self._stopped = False
        self.code: int | None = None
        self.errors = ""

    async def output(self) -> AsyncIterator[bytes]:
        """Start it, and follow it to its end."""
        steps = [await self._upload(name, data) for name, data in self._files.items()]
        names = f"id={self._id} orphan={ORPHAN_SECONDS} most={self._most_bytes}"
        # Only one attempt can make `began`, so a repeated request starts nothing.
        first = (
            f"mkdir -p {self._folder} && cd {self._folder} || exit\n"
            f"if mkdir began 2>/dev/null; then\n"
            f"{{ {' && '.join(steps)}; }} 2>err || {{ echo 125 >code; cat err >&2; exit 1; }}\n"
            f"set -m; ({names}{_SUPERVISE}) </dev/null &>/dev/null & disown; set +m; fi"
        )
        while True:
            yield (chunk := await self._poll(first, eager=True))
            if self.code is not None and len(chunk) < CHUNK_BYTES:
                return
            first = f"cd {self._folder} || exit"

    async def stop(self) -> bytes:
        """End its processes, and give the next of its output. Its start may be on its way."""
        self._stopped = True
        first = f"mkdir -p {self._folder} && cd {self._folder} || exit; : >stop\n"
        return await self._poll(f"{first}mkdir began 2>/dev/null && echo 137 >code", eager=False)

    @property
    def removal(self) -> str:
        """For a job that was stopped, `began` stays, in case its start arrives late."""
        if self._stopped:
            return f"find {self._folder} -type f -delete"
        return f"rm -rf {self._folder}"

    async def _upload(self, name: str, data: bytes) -> str:
        """Gives the step that puts the file in place."""
        if len(data) <= INLINE_BYTES:
            return f"base64 -d <<<'{b64encode(data).decode()}' >{name}" if data else f": >{name}"
        await self._channel.bash(f"mkdir -p {self._folder}")
        for start in range(0, len(data), CHUNK_BYTES):
            text = b64encode(data[start : start + CHUNK_BYTES]).decode()
            await self._channel.write(f"{self._folder}/{name}-{start:015}.txt", text)
        whole = f"[ $(stat -c %s {name}) = {len(data)} ]"
        failed = "echo 'write_file has lost data.' >&2; false"
        return f"cat {name}-*.txt | base64 -d >{name} && {{ {whole} || {{ {failed}; }}; }}"

    async def _poll(self, first: str, *, eager: bool) -> bytes:
        names = f"offset={self._offset} chunk={CHUNK_BYTES} eager={int(eager)}"
        answer = await self._channel.bash(f"{first}\n{names}{_POLL}")
        if not (found := _ANSWER.search(answer)):
            raise self._channel.unreadable(answer)
        try:
            chunk, errors = b64decode(found[2]), b64decode(found[3])
        except binascii.Error:
            raise self._channel.unreadable(answer) from None
        self._offset += len(chunk)
        self.code = int(found[1]) if found[1] else None
        self.errors = errors.decode(errors="replace")
        return chunk
