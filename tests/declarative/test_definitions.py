"""What a right file comes to."""

import json
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from perdure import Agent, ExecutionConfig, GenerateOptions, Permissions, Rule, TurnFailedError
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.agent.planning import PlanError
from perdure.cli.loading import load_agents
from perdure.declarative import building, calling, load
from perdure.declarative.conditions import Comparison
from perdure.declarative.document import Node, read
from perdure.models import DemoModel
from perdure.teams import Human, MsgHub, ParallelMap, Scope, Step, Workflow
from perdure.testing import LocalRuntime

ROOT = Path(__file__).parents[2]
CAST = """
serve: w
agents:
  a: {model: {python: shop:a}}
  b: {model: {python: shop:b}}
  passer: {model: {python: shop:passer}, transfer_to: [{agent: b, description: Go.}]}
hubs:
  room: {participants: [a, b]}
workflows:
  w: """
WORKFLOWS = {
    "flow: {sequence: [a, {step: b, prompt: '{request}!'}, shop:native]}": "a(b(x y!))",
    "flow: {parallel: [a, b], concurrent: false}": '["a(x y)","b(x y)"]',
    "flow: {loop: [a], until: {contains: a(a(a(}}": "a(a(a(x y)))",
    "flow: {loop: [a], until: shop:second_round}": "a(a(x y))",
    "inputs: {draft: str}, result: draft, flow: {loop: [{step: a, inputs: draft, output_key: draft}"
    ", {step: shop:review, output_key: r}], until: {key: r.score, above: 6}}": "a(a(x y))",
    "flow: {conditional: [{when: {key: request, equals: no}, then: a}, "
    "{when: {key: request, one_of: [x y]}, then: b}]}": "b(x y)",
    "flow: {sequence: [{step: shop:words, output_key: all}, {parallel_map: a, over: all}]}": (
        '["a(x)","a(y)"]'
    ),
    "flow: {supervisor: [a, b], model: {python: shop:chooser}, result: last}": "b(x y)",
    "flow: {goal: [{step: b, inputs: [m], output_key: z}, "
    "{step: a, inputs: [request], output_key: m}], output_key: z}": "b(a(x y))",
    "flow: {graph: [passer, b]}": "b(passer: Transferred to b: yours)",
    "flow: {graph: [a, b], edges: {a: b}}": "b(a: a(x y))",
    "flow: {graph: [a, b], edges: {a: [{when: {contains: z}, then: a}, {then: b}], "
    "b: [{when: {contains: z}, then: a}]}}": "b(a: a(x y))",
    "flow: {planner: shop:Repeat, parts: [b], arguments: {times: 2}}": "b(b(x y))",
    "flow: shop:broken, on_error: shop:excuse": "sorry",
    "flow: room": "a: a(x y)\n\nb: b(a: a(x y))",
}


@pytest.mark.parametrize("workflow", WORKFLOWS)
def test_each_pattern_runs_and_can_travel(loaded, workflow):
    [agent] = loaded(f"{CAST}{{{workflow}}}")
    cloudpickle.loads(cloudpickle.dumps(agent))

    with LocalRuntime([agent]) as runtime:
        assert runtime.call(agent, "x y").text == WORKFLOWS[workflow]


@pytest.mark.parametrize(("verdict", "revised"), [("Yes", False), ("Shorter", True)])
def test_the_example_asks_a_person(verdict, revised):
    [review] = load_agents(str(ROOT / "examples/review.yaml"), DemoModel(speed=1e9))

    with LocalRuntime([review]) as runtime:
        chat = runtime.session(review, "ann")
        [question] = chat.call("Tea").pending
        outcome = chat.respond(question.request_id, verdict).wait()

    assert (outcome.status, "Shorter" in outcome.text) == ("completed", revised)


def test_the_manuals_files_load(loaded):
    team, flow = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/yaml.md").read_text(), re.S)
    desk, room = loaded(team)
    [sales] = [each for each in with_descendants([desk]) if each.name == "sales"]
    [advert] = loaded(flow)
    with_descendants([advert])[1].model = DemoModel(speed=1e9)

    assert (desk.name, room.name) == ("desk", "room")
    assert {each.name: each.approval for each in sales.tools} == {
        "price": False,
        "refund": True,
        "call_lawyer": False,
        "transfer_to_support": False,
    }
    assert sales.options == GenerateOptions(temperature=0.2)
    assert sales.permissions.rules == (Rule.allow("price", item="tea*"),)
    with LocalRuntime([advert]) as runtime:
        assert "Praise tea, which costs 3." in runtime.call(advert, "tea").text


def test_those_that_nobody_calls_are_served_in_order(loaded):
    agents = loaded("""
        workflows:
          w: {flow: b}
        agents:
          a: &base {model: demo, window: 3, options: {stop: [x], execution: {timeout: .inf}}}
          b: {<<: *base, window: 4, tools: [c], output: "list[shop:Review]"}
          c: *base
    """)
    _, a, b, c = with_descendants(agents)

    assert [each.name for each in agents] == ["w", "a"]
    assert [each.window for each in (a, b, c)] == [3, 4, 3]
    assert (b.options.stop, b.options.execution.timeout) == (("x",), float("inf"))
    assert str(b.output) == "list[shop.Review]"


def test_every_parameter_of_the_python_api_can_be_written():
    readers = building._Builder(Node({}, "app.yaml", 1), {}).readers
    targets = [Agent, Agent.as_tool, MsgHub, Workflow, Step, Human, ParallelMap, Permissions]
    for target in [*targets, GenerateOptions, ExecutionConfig, *building.PLANNERS.values()]:
        for key, parameter in calling.parameters(target).items():
            if key not in {*readers, "action", "step", "edges"}:
                calling._adapter(parameter.type).json_schema()  # raises unless it is data


CLEAN = "agents:\n  no:\n    model: demo\n    instructions: |\n      é\n      b\n    tools: [on]\n"
CLEAN += "  on:\n    model: demo\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n    model", "  \n\n    model").encode(),
        CLEAN.rstrip().encode(),
        f"\n \n# Ours\n---\n{CLEAN}\n\n...\n".encode("utf-8-sig"),
        f"%YAML 1.2\n---\n---\n{CLEAN}---\n".encode(),
    ],
    ids=range(7),
)
def test_a_file_is_the_same_however_it_was_saved(loaded, data):
    [agent] = loaded(data)

    assert (agent.name, agent.instructions, agent.tools[0].name) == ("no", "é\nb\n", "call_on")


def test_values_have_jsons_types(folder):
    Path("a.yml").write_text("[no, 12:30, 2020-01-01, 007, 1e3, .5, -2, True, ~, '1', !!str 2]")

    assert json.dumps(read("a.yml").plain()) == (
        '["no", "12:30", "2020-01-01", "007", 1000.0, 0.5, -2, true, null, "1", "2"]'
    )


@pytest.mark.parametrize(
    ("value", "test", "operand", "holds"),
    [
        ("yes\n", "equals", "yes", True),
        ("7", "equals", 7, True),
        ("true", "equals", True, True),
        ("True", "equals", True, True),
        ("It is TRUE.", "contains", True, True),
        ("Yes", "equals", "yes", False),
        ("a", "not_equals", "b", True),
        (None, "not_equals", "b", False),
        (" 7\n", "at_least", 7, True),
        (7, "below", 7, False),
        (7, "at_most", 7, True),
        (["ab"], "contains", "a", False),
        ("error 404", "contains", 404, True),
        (0, "exists", True, True),
        (None, "exists", False, True),
    ],
)
def test_comparisons(value, test, operand, holds):
    assert Comparison(("k",), test, operand, "")(Scope({"k": value})) is holds


@pytest.mark.parametrize(
    ("value", "test", "operand"),
    [
        (" YES\n", "equals", "Yes"),
        ("Y", "one_of", ["yes", "y"]),
        ("Approved.", "contains", "APPROVED"),
        (["Tea"], "contains", "TEA"),
        ({"Tea": 1}, "contains", "TEA"),
    ],
)
def test_case_can_be_ignored(value, test, operand):
    assert Comparison(("k",), test, operand, "", ignore_case=True)(Scope({"k": value}))


def test_yes_is_not_silently_unequal_to_true():
    with pytest.raises(PlanError, match="true or false, and no text"):
        Comparison(("k",), "equals", "yes", "")(Scope({"k": True}))


def test_a_special_space_inside_a_text_is_kept(loaded):
    [agent] = loaded(
        "agents:\n  a:\n    model: demo\n    description: 5\xa0kg\n"
        "    instructions: |\n      \xa0Note:\xa0x\n"
    )

    assert (agent.description, agent.instructions) == ("5\xa0kg", "\xa0Note:\xa0x\n")


@pytest.mark.parametrize("condition", ["{above: 1}", "{key: request.size, equals: 1}"])
def test_a_value_that_cannot_be_compared_fails_the_turn_with_the_line(loaded, condition):
    [agent] = loaded(f"{CAST}{{flow: {{loop: [a], until: {condition}}}}}")

    with LocalRuntime([agent]) as runtime, pytest.raises(TurnFailedError, match="yaml, line 9"):
        runtime.call(agent, "x")


def test_modules_are_found_beside_the_file_whatever_their_names(folder):
    for name in ("one", "two"):
        (folder / name / f"kit_{name}").mkdir(parents=True)
        for module in ("helpers", "email", f"kit_{name}/inner"):
            (folder / name / f"{module}.py").write_text(f"def f(): return {name!r}\n")
        tools = f"[helpers:f, {{tool: email:f, name: g}}, {{tool: kit_{name}.inner:f, name: h}}]"
        (folder / name / "app.YML").write_text(f"agents: {{a: {{model: demo, tools: {tools}}}}}")

        [agent] = load_agents(f"{name}/app.YML")

        assert [each() for each in agent.tools] == [name] * 3
    assert not hasattr(sys.modules["email"], "f")


def test_a_module_that_the_program_has_imported_does_not_run_again(loaded):
    text = "agents: {a: {model: demo, output: shop:Review}}"

    assert loaded(text)[0].output is load(Path("app.yaml"))[0].output


def test_only_a_yaml_file_loads_the_parser():
    code = "import sys, perdure.cli.commands, perdure.cli.upkeep; sys.exit('yaml' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
