"""An agent that remembers. Run it twice, or talk to it: `perdure chat examples/weather.py`."""

from perdure import Agent, Runtime, tool


@tool(idempotent=True)
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sunny in {city}"


helper = Agent("helper", model="openai:gpt-4.1-mini", instructions="Be brief.", tools=[weather])

if __name__ == "__main__":
    with Runtime([helper], store="chat.db") as runtime:
        chat = runtime.session(helper, "alice")
        print(chat.call("Weather in Oslo?").text)
