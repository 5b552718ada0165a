"""Failures that only a shorter context mends are known as such, so that it is compacted."""

import pytest

from perdure.actors.agent.model import is_overflow
from perdure.models import AnthropicModel, OpenAIModel, PydanticAIModel
from tests.models.asking import KEY, WEATHER, failure
from tests.models.stand_in import call_block, closing, opening


@pytest.mark.parametrize(
    ("refusal", "overflow"),
    [
        ("Request too large for gpt-4o on tokens per min: Limit 30000, Requested 38324.", True),
        ("Rate limit reached for gpt-4o on tokens per min: Limit 30000, Used 29000.", False),
    ],
)
async def test_waiting_does_not_help_a_request_above_the_minute_s_limit(server, refusal, overflow):
    server.will_refuse(429, refusal, code="rate_limit_exceeded")

    error = await failure(OpenAIModel("small"))

    assert (is_overflow(error), error.transient) == (overflow, not overflow)


@pytest.mark.parametrize("bridged", [False, True])
@pytest.mark.parametrize("reason", ["model_context_window_exceeded", "max_tokens"])
async def test_a_call_may_be_cut_off_by_a_full_context(server, monkeypatch, bridged, reason):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    model = PydanticAIModel("anthropic:small") if bridged else AnthropicModel("small")
    server.will_stream(opening(), *call_block(0, "c1", "weather", '{"ci'), *closing(reason))

    error = await failure(model, tools=[WEATHER])

    assert (is_overflow(error), error.transient) == (reason != "max_tokens", False)
