"""The models that have names."""

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.definition import Definition, name_of
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError
from perdure.models.anthropic import AnthropicModel
from perdure.models.compatible import DashScopeModel, GeminiModel, OllamaModel
from perdure.models.demo import DemoModel
from perdure.models.openai import OpenAIModel
from perdure.models.pydantic_ai import PydanticAIModel

__all__ = [
    "AnthropicModel",
    "DashScopeModel",
    "DemoModel",
    "GeminiModel",
    "OllamaModel",
    "OpenAIModel",
    "PydanticAIModel",
]


def resolve(agent: Agent) -> Definition:
    """The agent with its model's name looked up, which checks that the model has its key."""
    given = (agent.model, *agent.fallback)
    models = list(map(as_model, given))
    return Definition(agent, models, models[0].tools if isinstance(models[0], DemoModel) else ())


def model_name(agent: Agent) -> str:
    """For display. A model of the user's own goes by its class."""
    return agent.model if isinstance(agent.model, str) else name_of(agent.model)


def as_model(name: Model | str) -> Model:
    if not isinstance(name, str):
        return name
    provider, _, model = (part.strip() for part in name.partition(":"))
    if provider.lower() == "demo" and not model:
        return DemoModel()
    kinds = (OpenAIModel, AnthropicModel, DashScopeModel, GeminiModel, OllamaModel, PydanticAIModel)
    for kind in kinds:
        if provider.lower() == kind.provider and model:
            return kind(model)
    names = ", ".join(f"'{kind.provider}:NAME'" for kind in kinds)
    raise ConfigurationError(f"There is no model {name!r}. Use 'demo', {names} or a Model object.")
