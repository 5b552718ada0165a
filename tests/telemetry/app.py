"""The puppet, with a tool that makes a span and a log line, and one that fails at first."""

import logging

from opentelemetry import trace

from perdure import Agent, ExecutionConfig, ModelError, ToolContext, tool
from perdure.testing import FunctionModel
from tests.runtime import puppet


def query(stage: str):
    with trace.get_tracer(__name__).start_as_current_span("SELECT"):
        logging.getLogger(__name__).warning("Querying")
    return "rows"


@tool(idempotent=True, execution=ExecutionConfig(max_attempts=2, initial_backoff=0.001))
def flaky(stage: str, context: ToolContext):
    if len(puppet.begin("flaky", stage, context).ledger("flaky")) == 1:
        raise ConnectionError("hunter2 was refused")
    return "fine"


async def declining(messages):
    if messages[-1].text == "decline":
        raise ModelError("HTTP 400: 'decline' is a bad word", status=400)
    async for piece in puppet.puppet_model(messages):
        yield piece


class Acme(FunctionModel):
    full_name = "acme:large"


TOOLS = [*puppet.TOOLS, query, tool(query, name="query_alone", isolated=True), flaky]
SHOP = Agent("shop", model=Acme(declining), tools=TOOLS)
