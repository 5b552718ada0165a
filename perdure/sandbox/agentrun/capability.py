"""AgentRun as a sandbox's back end."""

from collections.abc import Sequence
from typing import Unpack

from perdure.actors.agent.context import Context
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import check_counts, require
from perdure.eventstore.store import EventStore
from perdure.sandbox.agentrun.mounts import Layout, NasMount, OssMount
from perdure.sandbox.agentrun.settings import Settings, checked_url, sandbox_id, setting
from perdure.sandbox.box import Box
from perdure.sandbox.capability import Sandbox, SandboxOptions

_LABEL = r"[A-Za-z0-9-]+"  # these become part of the host that is sent the key


class AgentRunSandbox(Sandbox):
    """Commands run in a sandbox of Alibaba Cloud's AgentRun.

    With the workspace on NAS there are no snapshots unless some are given, as a backup.

    Args:
        template: By default `AGENTRUN_TEMPLATE`.
        api_key: By default `AGENTRUN_API_KEY`.
        account_id: By default `ALIYUN_ACCOUNT_ID`.
        region: By default `AGENTRUN_REGION`.
        mcp_url: The template's MCP endpoint. By default `AGENTRUN_MCP_URL`.
        base_url: Replaces the REST address that the account and the region give.
        workspace: Its path in the sandbox.
        namespace: Keeps apart the shared scopes of deployments that use one account.
        idle_seconds: After so long without a call, AgentRun ends a sandbox.
        start_timeout: How long one may take to become ready.
    """

    def __init__(
        self,
        template: str | None = None,
        *,
        api_key: str | None = None,
        account_id: str | None = None,
        region: str | None = None,
        mcp_url: str | None = None,
        base_url: str | None = None,
        workspace: str = "/home/agentscope/workspace",
        nas: Sequence[NasMount] = (),
        oss: Sequence[OssMount] = (),
        namespace: str = "",
        idle_seconds: int = 1800,
        start_timeout: int = 300,
        **options: Unpack[SandboxOptions],
    ) -> None:
        require("AgentRunSandbox", "agentrun", "httpx2", "mcp")
        layout = Layout(workspace, nas, oss)
        snapshots = options.setdefault("snapshots", None if layout.home else "store")
        super().__init__(**options)
        if snapshots is None and not layout.home:
            raise ConfigurationError(
                "AgentRun drops an idle sandbox's files. Keep snapshots, or put the workspace "
                "on a NAS mount."
            )
        layout.check_backup(snapshots)
        check_counts(1, idle_seconds=idle_seconds, start_timeout=start_timeout)
        account = setting(account_id, "account_id", "ALIYUN_ACCOUNT_ID", _LABEL)
        if not base_url:
            region = setting(region, "region", "AGENTRUN_REGION", _LABEL)
            base_url = f"https://{account}.agentrun-data.{region}.aliyuncs.com/2025-09-10"
        self._settings = Settings(
            api_key=setting(api_key, "api_key", "AGENTRUN_API_KEY"),
            base_url=checked_url(base_url, "base_url").rstrip("/"),
            mcp_url=checked_url(setting(mcp_url, "mcp_url", "AGENTRUN_MCP_URL"), "mcp_url"),
            account_id=account,
            template=setting(template, "template", "AGENTRUN_TEMPLATE", r".+"),
            idle_seconds=idle_seconds,
            start_timeout=start_timeout,
            layout=layout,
        )
        self._prefix = f"{namespace}/" if namespace else ""

    async def instructions(self, context: Context) -> str:
        root = self._settings.layout.workspace
        return f"Your commands and file tools work in a sandbox, whose workspace is {root}."

    def _box(self, store: EventStore, key: str) -> Box:
        from perdure.sandbox.agentrun.box import AgentRunBox

        backed_up = self._options["snapshots"] is not None
        return AgentRunBox(self._settings, sandbox_id(self._prefix + key), backed_up)
