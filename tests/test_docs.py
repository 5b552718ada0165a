"""The manual's examples run, and print what their `# ->` comments say."""

import inspect
import re
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

import perdure
from perdure.eventstore import migrations
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Damage
from perdure.projections import events as ev
from perdure.projections.events import PAYLOADS
from perdure.server import create_app
from tests.fixtures.stores import DUMPS, load
from tests.needs import need_bubblewrap, need_embedding_model
from tests.surface import cli

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]
FORMAT = ROOT / "docs/format.md"

_NAMES = "SELECT name FROM sqlite_master WHERE"
_COLUMNS = 'SELECT name, type, "notnull", pk FROM pragma_table_info(?)'
_INDEXED = "SELECT group_concat(name, ', ') FROM pragma_index_info(?)"

# Starting Ray for each page would take minutes. Its agents must still be fit to travel.
ON_RAY = ("crash.py", "runtime.md")
WITHOUT_RAY = """
import perdure, perdure.testing.runtime as local
from perdure.actors.agent.parcel import pack
perdure.Runtime, perdure.AsyncRuntime = local.LocalRuntime, local.AsyncLocalRuntime
local.resolve = lambda agent, resolve=local.resolve: pack(resolved := resolve(agent)) and resolved
"""


def code_of(path):
    """A page's examples are one script."""
    text = path.read_text()
    return text if path.suffix == ".py" else "".join(re.findall(r"```python\n(.*?)```", text, re.S))


def shown_output(path):
    return re.findall(r"^ *# -> (.*)", code_of(path), re.M)


@pytest.mark.parametrize(
    "path",
    [path for path in [*PAGES, *sorted(ROOT.glob("examples/*.py"))] if shown_output(path)],
    ids=lambda path: path.name,
)
def test_examples_print_what_they_show(scripts, tmp_path, path):
    prelude = "" if path.name in ON_RAY else WITHOUT_RAY
    if path.name == "tutorial.md":  # as its text tells the reader to
        (tmp_path / "workspace").mkdir()
        (tmp_path / "workspace/AGENTS.md").write_text("You are the support desk.")
    if "LocalSandbox" in code_of(path):
        need_bubblewrap()
    if "LocalKnowledge" in code_of(path):
        need_embedding_model()

    assert scripts.run(prelude + code_of(path)).splitlines() == shown_output(path)


def test_no_page_has_an_example_that_goes_unchecked():
    assert [page.name for page in PAGES if code_of(page) and not shown_output(page)] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *PAGES]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [each.lower().replace(" ", "-") for each in headings]


def test_every_event_type_is_documented_with_its_fields():
    page = (ROOT / "docs/events.md").read_text().partition("## Built-in")[0]
    rows = re.findall(r"^\| `(\w+/[\w*]+)` \|(.*?)\|", page, re.M)

    assert {type: re.findall(r"`(\w+)`", fields) for type, fields in rows} == {
        payload.type: list(payload.model_json_schema()["properties"]) for payload in PAYLOADS
    }


def table_under(heading):
    """The cells of the first table after a heading of the format's page."""
    section = FORMAT.read_text().partition(f"# {heading}\n")[2]
    rows = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()[2:]
    return [[cell.strip().replace("`", "") for cell in row.split("|")[1:-1]] for row in rows]


async def test_the_tables_of_a_new_store_are_documented(tmp_path):
    await (await open_store(tmp_path / "new.db")).close()

    with closing(sqlite3.connect(tmp_path / "new.db")) as store:
        tables = [name for [name] in store.execute(f"{_NAMES} type = 'table'")]
        columns = {name: store.execute(_COLUMNS, [name]).fetchall() for name in tables}
        indexes = store.execute(f"{_NAMES} type = 'index' AND sql NOT NULL").fetchall()
        indexed = {name: store.execute(_INDEXED, [name]).fetchone()[0] for [name] in indexes}

    assert sorted(re.findall(r"^### (perdure_\w+)", FORMAT.read_text(), re.M)) == sorted(tables)
    for table in tables:
        assert [row[:2] for row in table_under(table)] == [
            [name, type.lower() + (", key" if key else "" if required else " or null")]
            for name, type, required, key in columns[table]
        ]
    assert {name: over for name, over, _ in table_under("Indexes")} == indexed
    assert f"is `{migrations.LATEST}`" in FORMAT.read_text()


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: f"{dump.parent.name}/{dump.stem}")
def test_the_documented_reader_agrees_with_stored_checksums(dump, tmp_path):
    exec(code_of(FORMAT), documented := {})

    with closing(sqlite3.connect(load(dump, tmp_path / "old.db"))) as store:
        for agent, id, head in store.execute("SELECT agent, session_id, head FROM perdure_logs"):
            assert len(list(documented["read"](store, agent, id))) == head
        store.execute("UPDATE perdure_events SET at = at + 1 WHERE seq = 2")
        with pytest.raises(ValueError, match="Event 2"):
            list(documented["read"](store, agent, id))


def test_every_kind_of_key_and_of_damage_is_documented():
    keys = {make("ID") for name, make in vars(ev).items() if name.endswith("_key")}
    kinds = get_args(Damage.__annotations__["kind"])

    assert {row[0] for row in table_under("Keys")} == keys
    assert tuple(row[0] for row in table_under("Verifying a store")) == kinds


def test_every_setting_flag_and_extra_is_documented():
    settings, commands = ((ROOT / f"docs/{name}.md").read_text() for name in ("settings", "cli"))
    keywords = list(inspect.signature(perdure.Runtime).parameters)[1:]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"dev", "bench"}
    flags = set(re.findall(r"--[a-z-]+", " ".join(cli.lines())))

    assert [name for name in (*keywords, *extras) if f"`{name}`" not in settings] == []
    assert [flag for flag in flags if not re.search(f"{flag}[` ]", commands)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()

    assert [page.name for page in PAGES if f"{page.relative_to(ROOT)})" not in readme] == []


def test_every_error_is_documented():
    page = (ROOT / "docs/runtime.md").read_text()

    assert [name for name in perdure.__all__ if "Error" in name and f"`{name}`" not in page] == []


def test_every_route_and_every_change_is_documented():
    page = (ROOT / "docs/http.md").read_text()
    document = create_app(perdure.AsyncRuntime([perdure.Agent("a", model="demo")])).openapi()
    routes = {
        f"{method.upper()} {path.removeprefix('/api/sessions')}".strip()
        for path, methods in document["paths"].items()
        for method in methods
        if path.startswith("/api/")
    }
    changes = {
        fields["op"]["const"]: [name for name in fields if name != "op"]
        for schema in document["components"]["schemas"].values()
        if "op" in (fields := schema.get("properties", {}))
    }

    documented = re.findall(r"^\| `((?:GET|POST|DELETE).*?)`", page, re.M)
    assert {
        each.replace("{id}", "{session_id}").replace("{turn}", "{turn_id}") for each in documented
    } == routes
    rows = re.findall(
        r"^\| `(\w+)` \|(.*?)\|", page.partition("| `op` |")[2].partition("\n\n")[0], re.M
    )
    assert {op: re.findall(r"`(\w+)`", fields) for op, fields in rows} == changes
