"""Each refusal names the file, the line, the cause and the fix."""

from pathlib import Path

import cloudpickle
import pytest

from perdure import ConfigurationError
from perdure.declarative import load

HERE = "  # here"
AGENT = "agents:\n  a:\n    model: demo\n"
WORKFLOW = f"{AGENT}workflows:\n  w:\n"
STEPS = f"{WORKFLOW}    flow:\n      sequence:\n        - a\n"


def agent(*lines):
    """With the mistake in the last line, unless another is marked."""
    return AGENT + "".join(f"    {line}\n" for line in lines)


def part(*lines):
    return STEPS + "".join(f"        {line}\n" for line in lines)


MISTAKES = [
    ("# nothing\n", "defines no agent. Add one"),
    ("- a\n", "The file takes a mapping, not a list"),
    ("agent:\n", "no key 'agent'. Did you mean 'agents'?"),
    ("agents:\n", "`agents` is empty"),
    (f"agents:\n  a:{HERE}\n    window: 1\n", "`a` has no `model`. Add it"),
    ("agents:\n  a/b: {model: demo}\n", "needs a name of 1 to 64"),
    (f"{AGENT}hubs:\n  a: {{}}\n", "already defined on line 2. Rename one"),
    (f"{AGENT}serve: [z]\n", "no agent 'z'. Choose from: a."),
    (f"{AGENT}serve: []\n", "`serve` is empty"),
    (f"{AGENT}---\nagents: {{}}\n", "second document"),
    (f"{AGENT}\twindow: 1\n", "found a tab. Use spaces"),
    (f"{AGENT}   window: 1\n", "Check the indentation"),
    (f"```yaml{HERE}\n{AGENT}```\n", "Markdown fence. Remove"),
    (f"agents:\n  a:\n    model:demo{HERE}\n    window: 1\n", "'key: value', with the space"),
    (f"agents:\n  a:\n    model:\xa0demo{HERE}\n    window: 1\n", "U+00A0, a no-break"),
    (agent(f"window:\xa01{HERE}", "replicas: 1"), "U+00A0, a no-break"),
    ("agents:\n\xa0\xa0a: {model: demo}\n", "U+00A0, a no-break"),
    (agent("window: 10_000"), "Write it like 10000"),
    (agent("fallback: shop:a"), "as {python: module:name}"),
    (agent("instructions: a\tb"), "found a tab"),
    (f"{AGENT}\t{HERE}\n", "found a tab"),
    (agent("  window: 1"), "Check the indentation"),
    (agent("window: '3'"), 'not "3". Write it without quotes'),
    (agent("instruction: x"), "Did you mean 'instructions'?"),
    (agent("model: demo"), "already on line 3"),
    (agent("fallback: gpt-4"), "no model 'gpt-4'. Use 'demo'"),
    (agent("window: many"), '`window` takes a whole number, not "many"'),
    (agent("window: true"), "takes a whole number, not true"),
    (agent("window: 0"), "needs window of at least 1"),
    (agent("parallel_tools: no"), 'takes true or false, not "no"'),
    (agent("output_mode: x"), "takes 'tool_choice' or 'prompt'"),
    (agent("description: 12"), "takes text, not 12. Put it in quotes"),
    (agent("instructions: Say: hi"), "quote text that holds ': '"),
    (agent(f'instructions: "open{HERE}', "window: 1"), "Close quotes"),
    (agent(f"tools: [shop:price{HERE}", "window: 1"), "Close quotes and brackets"),
    (agent(r'instructions: "C:\qa"'), "backslash twice"),
    (agent(r'instructions: "\UFFFFFFFF"'), "backslash twice"),
    (agent("instructions: a\0"), "U+0000"),
    (agent("instructions: 'a\u2028b'", "x: 1"), "no key 'x'"),
    (agent("instructions: {{name}}"), "quote all of it"),
    (agent("instructions: *bold*"), "quote"),
    (agent("deps: !!python/name:os.getcwd"), "is not read. Name Python as module:name"),
    (agent("tools: &t [*t]"), "no anchor that ends above it"),
    (agent("<<: 1"), "takes a mapping"),
    (agent("options:", "  seed: 1", "  top_k: 0"), "`top_k` takes a number greater than or equal"),
    (agent("options:", "  stop:", "    - a", "    - 1"), "An entry of `stop` takes text"),
    (agent("permissions:", "  mode: lax"), "takes 'default'"),
    (agent("output: string"), "no type 'string'. Did you mean 'str'?"),
    (agent("tools: shop:price"), "takes a list"),
    (agent("tools:", "  - shop: price"), "no space follows the colon"),
    (agent("tools:", "  - shop.py/x:price"), "write tools:f"),
    (agent("tools:", "  - price"), "Python is named as module:name"),
    (agent("tools:", "  - shop:prize"), "Did you mean 'shop:price'?"),
    (agent("tools:", "  - shoe:price"), "Put shoe.py beside this file"),
    (agent("tools:", "  - faulty:f"), "faulty.py, line 2: ModuleNotFoundError"),
    (agent("tools:", "  - shop:a"), "cannot be a tool"),
    (agent("tools: [shop:price, shop:price]"), "has 2 tools named price"),
    (agent("transfer_to: [z]"), "no agent 'z'"),
    (agent("tools: [b]") + "  b:\n    model: demo\n    tools: [a]\n", "a -> b -> a. Remove"),
    (f"{AGENT}hubs:\n  h:\n    participants: [shop:price]\n", "takes an agent"),
    (f"{AGENT}hubs:\n  h:\n    participants: [a]\n    rounds: 0\n", "from 1 to 1,000"),
    (f"{WORKFLOW}    flow: [a]\n", "Put the list under `sequence`"),
    (f"{WORKFLOW}    flow: a\n    result: x\n", "'x', which nothing writes"),
    (f"{WORKFLOW}    flow: a\n    on_error: shop:a\n", "takes a function"),
    (part("- w"), "w -> w"),
    (part("- sequense: [a]"), "needs one of the keys step, human, sequence"),
    (part("- step: a", "  human: x"), "exclude each other"),
    (part("- step: a", "  prompt: {request}"), "Put it in quotes"),
    (part("- {step: a, prompt: '{x}'}"), "reads 'x', which nothing before it writes"),
    (part("- {parallel_map: a, over: x}"), "maps over 'x'"),
    (part("- parallel: [&s {step: a, output_key: x}, *s]"), "both write 'x'"),
    (part("- loop: [a]", "  max_iterations: 0"), "max_iterations is a whole number"),
    (part("- loop: [a]", "  until: score > 3"), "Write {key: score, at_least: 3}"),
    (part("- loop: [a]", "  until: {key: reqest, equals: 1}"), "Did you mean 'request'?"),
    (part("- loop: [a]", "  until: {key: request}"), "needs one of the keys equals"),
    (part("- loop: [a]", "  until: {above: high}"), "takes a number"),
    (part("- loop: [a]", "  until: {equals: null}"), "exists: false"),
    (part("- loop: [a]", "  until: shop:eventually"), "not async"),
    (part("- graph: [a]", "  edges:", "    a: z"), "graph named 'z'. Choose from: a."),
    (part("- planner: shop:price"), "takes a subclass of perdure.teams.Planner"),
    (part("- {planner: shop:Repeat, parts: [a]}"), "argument: 'times'"),
    (part("- &s {supervisor: [a], model: demo}", "- *s"), "line 9 is also named 'supervisor'"),
    (part("- {supervisor: [a], model: demo, name: a}"), "line 2 is also named 'a'. Give"),
]


@pytest.mark.parametrize(("text", "expected"), MISTAKES, ids=[each for _, each in MISTAKES])
def test_a_mistake_is_named_with_its_line(loaded, text, expected):
    Path("faulty.py").write_text("\nimport absent_package\n")
    line = text.partition(HERE)[0].rstrip("\n").count("\n") + 1

    with pytest.raises(ConfigurationError) as raised:
        loaded(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert str(raised.value).startswith(f"app.yaml, line {line}: ")
    assert expected in str(raised.value)


def doubling(first, times):
    lines = (f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(times))
    return f"k0: &k0 {first}\n{''.join(lines)}"


def chain(length):
    lines = (f"  a{n}: {{model: demo, tools: [a{n + 1}]}}\n" for n in range(length - 1))
    return f"agents:\n{''.join(lines)}  a{length - 1}: {{model: demo}}\n"


EXCESSES = {
    "passes 256 KiB": b"# padding\n" * 30_000,
    "nested more than 50 deep. Make": b"[" * 100_000,
    "10,000 values": doubling("x", 40).encode(),
    "4,000,000 characters": doubling("x" * 20_000, 9).encode(),
    "line 2: This is not UTF-8": "agents:\n  é: {}".encode("latin-1"),
    "line 1: This is not UTF-8. Save": AGENT.encode("utf-16"),
}


@pytest.mark.parametrize("expected", EXCESSES)
def test_a_file_past_a_limit_is_refused(loaded, expected):
    with pytest.raises(ConfigurationError, match=rf"^app\.yaml, .*{expected}"):
        loaded(EXCESSES[expected])


@pytest.mark.parametrize("order", [list, reversed])
def test_references_have_one_limit_in_any_order(loaded, order):
    def ordered(length):
        head, *lines = chain(length).splitlines()
        return "\n".join([head, *order(lines)])

    [deepest] = loaded(ordered(50))

    assert cloudpickle.loads(cloudpickle.dumps(deepest)).name == "a0"
    with pytest.raises(ConfigurationError, match=r"line 5[12]: .* nested more than 50 deep"):
        loaded(ordered(51))


def test_a_key_without_its_space_is_blamed_and_not_the_next(loaded):
    with pytest.raises(ConfigurationError, match=r"line 3: .* follows this text on line 4"):
        loaded("agents:\n  a:\n    model:demo\n    window: 1\n")


@pytest.mark.parametrize("path", ["absent.yaml", ".", "nul\0.yaml"])
def test_what_is_no_file_is_refused(folder, path):
    with pytest.raises(ConfigurationError, match="There is no file"):
        load(path)
