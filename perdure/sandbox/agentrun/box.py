"""One call's use of an AgentRun sandbox."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from shlex import quote

from perdure.actors.agent.threads import see_through
from perdure.harness import processes
from perdure.sandbox.agentrun.channel import Channel
from perdure.sandbox.agentrun.jobs import ORPHAN_SECONDS, Job
from perdure.sandbox.agentrun.service import Service
from perdure.sandbox.agentrun.settings import Settings
from perdure.sandbox.box import SCRIPT_SECONDS, Box, SandboxError, checked

ENDING_SECONDS = 15

logger = logging.getLogger("perdure")


class AgentRunBox(Box):
    def __init__(self, settings: Settings, id: str, backed_up: bool) -> None:
        self.root = settings.layout.workspace
        self._layout, self._backed_up = settings.layout, backed_up
        self._service, self._channel = Service(settings, id), Channel(settings, id)
        self._ended: list[Job] = []

    async def start(self) -> None:
        await self._start(needs_nas=not self._backed_up)

    async def _start(self, *, needs_nas: bool) -> None:
        await self._service.make_ready()
        if not await self._lacks_nas():
            return
        words = f"AgentRun has not mounted the NAS that holds {self.root}."
        if needs_nas:
            await self._service.delete()  # mounting is tried only when a sandbox is made
            raise SandboxError(f"{words} Check the mount, and the template's network.")
        logger.warning("%s Only the snapshots keep its files.", words)

    async def _lacks_nas(self) -> bool:
        """Work in a plain folder of the same name would vanish with the sandbox."""
        if not (home := self._layout.home):
            return False
        mounted = f'grep -qF " $(realpath -m {quote(home.mount_dir)}) " /proc/self/mounts'
        return "absent" in await self._channel.bash(f"{mounted} || echo absent")

    async def execute(
        self, command: str, seconds: float, progress: Callable[[str], None]
    ) -> processes.Finished:
        script = f"exec 2>&1; cd {quote(self.root)} || exit; {command}"
        job = Job(self._channel, script, most_bytes=4 * processes.OUTPUT_CHARS)

        async def code() -> int:
            assert job.code is not None
            return job.code

        try:
            finished = await processes.collect(job.output(), code, seconds, progress)
        finally:
            rest = await self._end(job)
        # Bash reports bad syntax before the script has joined its two streams.
        output = finished.output + rest.decode(errors="replace") + job.errors
        if job.code is None:
            doubt = f"AgentRun did not confirm its end, which may take {ORPHAN_SECONDS} s more"
            return processes.Finished(output, None, f"{finished.stopped}. {doubt}")
        return finished._replace(output=output)

    async def pipe(self, script: str, data: bytes = b"") -> tuple[int, bytes, str]:
        job = Job(self._channel, script, data)
        try:
            async with asyncio.timeout(SCRIPT_SECONDS):
                output = b"".join([chunk async for chunk in job.output()])
        except TimeoutError:
            raise SandboxError(f"Work on the sandbox's files took {SCRIPT_SECONDS} s.") from None
        finally:
            await self._end(job)
        assert job.code is not None
        return job.code, output, job.errors

    async def _end(self, job: Job) -> bytes:
        rest = b""
        if job.code is None:
            with suppress(SandboxError, TimeoutError):  # the job ends itself once nobody polls
                stopping = asyncio.wait_for(job.stop(), ENDING_SECONDS)
                rest = await see_through(asyncio.ensure_future(stopping))
        if job.code is not None:
            self._ended.append(job)
        return rest

    async def stop(self) -> None:
        if self._layout.folders:
            checked(await self.pipe("sync"))

    async def destroy(self) -> None:
        if self._layout.home:  # files on NAS outlast the sandbox, and only one can reach them
            await self._start(needs_nas=True)
            root, note = quote(self.root), quote(f"{self.root}.state")
            checked(await self.pipe(f"chmod -Rf u+rwX {root}; rm -rf {note} {note}~ {root}"))
        self._ended.clear()
        await self._service.delete()

    async def close(self) -> None:
        try:
            if self._ended:
                with suppress(SandboxError, TimeoutError):  # they go with the sandbox anyway
                    removals = "; ".join(job.removal for job in self._ended)
                    await asyncio.wait_for(self._channel.bash(removals), ENDING_SECONDS)
        finally:
            await self._channel.close()
            await self._service.close()
