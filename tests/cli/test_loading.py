"""Finding the agents of an APP, and refusing what cannot start."""

import sqlite3
import textwrap

import pytest

from perdure.cli.loading import chosen
from tests.cli.terminal import APP, perdure, refusal
from tests.teams.cast import echo, using

SOURCE = """
    import threading

    from perdure import Agent, tool
    from perdure.testing import FunctionModel, ToolCall
    from sibling import GREETING

    GUARD = {guard}

    @tool
    def greet() -> str:
        import imported_late
        return GUARD and f"{{GREETING}} {{imported_late.NAME}}"

    async def reply(messages):
        yield messages[-1].text if messages[-1].role == "tool" else ToolCall("greet")

    first = Agent("first", model=FunctionModel(reply), tools=[greet])
    second = Agent("second", model="unheard-of")

    if __name__ == "__main__":
        raise SystemExit("The main block ran.")
"""
LIST_AGENTS = """
    import sys
    from perdure.cli.loading import load_agents

    print(*[f"{agent.name}:{agent.model}" for agent in load_agents(*sys.argv[1:])])
    import email.message
"""
TWO_AGENTS = """
from perdure import Agent
b = alias = Agent("b", model="demo")
a = Agent("a", model="demo")
"""


@pytest.mark.parametrize(("name", "guard"), [("my-app", "True"), ("my_app", "threading.Lock()")])
def test_the_tools_of_a_file_in_another_folder_run_in_the_worker(tmp_path, name, guard):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    home.mkdir()
    elsewhere.mkdir()
    (home / f"{name}.py").write_text(textwrap.dedent(SOURCE.format(guard=guard)))
    (home / "sibling.py").write_text("GREETING = 'Hello'")
    (home / "imported_late.py").write_text("NAME = 'Ada'")
    done = perdure("chat", f"../home/{name}.py", cwd=elsewhere, input="hi\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("✓ Hello Ada\n\nHello Ada\n")


@pytest.mark.parametrize("app", ["package.agents", "package/agents.py", "package/email.py"])
def test_agents_come_in_order_and_take_the_given_model(scripts, tmp_path, app):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / ("email.py" if "email" in app else "agents.py")).write_text(TWO_AGENTS)
    assert scripts.run(LIST_AGENTS, app, "openai:x") == "b:openai:x a:openai:x\n"


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("app.py", "x = 1\ndef broken(:\n", "app.py, line 2: SyntaxError"),
        ("a-b.py", "import json\n\njson.loads('{')", "a-b.py, line 3: JSONDecodeError"),
        ("app.py", "import sys\nsys.exit(0)", "app.py, line 2: SystemExit: 0"),
        ("app", "import absent", "app.py, line 1: ModuleNotFoundError: No module named 'absent'"),
        ("app.py", "from perdure import *\nAgent('', model='demo')", "app.py, line 2: The agent"),
        ("app.py", "raise OSError('a\\nb\\x1b[2J')", "app.py, line 1: OSError: a b␛[2J"),
        ("app.py", "x = 1", "app.py defines no agent"),
    ],
)
def test_an_error_in_the_app_names_the_users_line(tmp_path, name, source, expected):
    (tmp_path / name).with_suffix(".py").write_text(source)
    assert refusal("chat", name, cwd=tmp_path).startswith(f"perdure: {expected}")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["absent.py"], "There is no file absent.py"),
        (["absent.app"], "There is no module 'absent.app'"),
        ([APP, "--agent", "other"], "no agent named 'other'. Choose from: scripted, demo."),
        ([APP, "--model", "other"], "There is no model 'other'"),
        (["--model", "openai:x"], "Set OPENAI_API_KEY"),
        (["--session", " "], "A session id must be"),
    ],
)
def test_a_wrong_argument_is_one_line_and_creates_nothing(tmp_path, arguments, expected):
    assert expected in refusal("chat", *arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_foreign_or_unwritable_store_is_one_line(tmp_path):
    connection = sqlite3.connect(tmp_path / "other.db")
    connection.execute("CREATE TABLE theirs (x)")
    connection.close()
    assert "not a perdure store" in refusal("chat", "--store", "other.db", cwd=tmp_path)
    assert "Cannot open the store" in refusal("chat", "--store", "other.db/x.db", cwd=tmp_path)


def test_agents_are_chosen_by_name_and_a_sub_agent_that_comes_first_is_pointed_out(capsys):
    billing = echo("billing")
    agents = [billing, support := using("support", billing.as_tool())]

    assert (chosen(agents, ["support", "support"]), capsys.readouterr().err) == ([support], "")
    assert chosen(agents, []) == agents
    assert capsys.readouterr().err.endswith("pass --agent support\n")
