"""The models that have names."""

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import storable
from perdure.models.demo import DemoModel
from perdure.models.openai import OpenAIModel

__all__ = ["DemoModel", "OpenAIModel"]


def resolve(agent: Agent) -> Definition:
    """The agent with its model's name looked up, which checks that the model has its key."""
    model = _named(agent.model) if isinstance(agent.model, str) else agent.model
    supplied = model.tools if isinstance(model, DemoModel) else ()
    tools = {each.name: each for each in (*supplied, *agent.tools)}
    return Definition(storable(agent.name), model, agent.instructions, tools, agent.max_iterations)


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
