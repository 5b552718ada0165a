"""The models that have names."""

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError
from perdure.models.demo import DemoModel
from perdure.models.openai import OpenAIModel

__all__ = ["DemoModel", "OpenAIModel"]


def resolve(agent: Agent) -> Definition:
    """The agent with its model's name looked up, which checks that the model has its key."""
    given = (agent.model, *agent.fallback)
    models = [_named(each) if isinstance(each, str) else each for each in given]
    return Definition(agent, models, models[0].tools if isinstance(models[0], DemoModel) else ())


def model_name(agent: Agent) -> str:
    """For display. A model of the user's own goes by its class."""
    match agent.model:
        case str():
            return agent.model
        case DemoModel():
            return "demo"
        case OpenAIModel():
            return f"openai:{agent.model.name}"
    return type(agent.model).__name__


def _named(name: str) -> Model:
    provider, _, model = (part.strip() for part in name.partition(":"))
    match provider.lower(), model:
        case "demo", "":
            return DemoModel()
        case "openai", _ if model:
            return OpenAIModel(model)
    raise ConfigurationError(
        f"There is no model {name!r}. Use 'demo', 'openai:NAME' or a Model object."
    )
