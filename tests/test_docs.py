"""The manual's examples run, and print what their `# ->` comments say."""

import re
from pathlib import Path

import pytest

import perdure
from perdure.projections.events import PAYLOADS
from perdure.server import create_app

ROOT = Path(__file__).parents[1]
PAGES = sorted(ROOT.glob("docs/*.md"))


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
def test_examples_print_what_they_show(scripts, path):
    assert scripts.run(code_of(path)).splitlines() == shown_output(path)


def test_no_page_has_an_example_that_goes_unchecked():
    assert [page.name for page in PAGES if code_of(page) and not shown_output(page)] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *PAGES]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.is_file()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [each.lower().replace(" ", "-") for each in headings]


def test_every_event_type_is_documented_with_its_fields():
    rows = re.findall(r"^\| `(\w+/[\w*]+)` \|(.*?)\|", (ROOT / "docs/events.md").read_text(), re.M)

    assert {type: re.findall(r"`(\w+)`", fields) for type, fields in rows} == {
        payload.type: list(payload.model_json_schema()["properties"]) for payload in PAYLOADS
    }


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
