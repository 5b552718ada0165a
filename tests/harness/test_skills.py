"""Skills are listed, loaded on demand, and read as their authors saved them."""

import cloudpickle
import pytest

from perdure import Agent, ConfigurationError, InputError, ToolGroup, ToolsEquipped
from perdure.harness import front_matter
from perdure.harness.skills import Skill, Skills
from perdure.testing import FunctionModel, LocalRuntime, ToolCall

LOAD = "load_skill_through_path"
PDF = "---\nname: pdf\ndescription: Fill in forms\n---\nRead FORMS.md first.\n"


class Reader(FunctionModel):
    """Given `ID PATH` it loads that and says what it got. It keeps its latest request."""

    def __init__(self):
        super().__init__(self.reply)

    async def reply(self, messages):
        id, _, path = messages[-1].text.partition(" ")
        asked = messages[-1].role == "user" and path
        yield ToolCall(LOAD, {"skillId": id, "path": path}) if asked else messages[-1].text

    def stream(self, request):
        self.tools = [each.name for each in request.tools]
        self.prompt = "".join(each.text for each in request.messages if each.role == "system")
        return super().stream(request)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def total(numbers: list[int]) -> int:
    return sum(numbers)


def test_only_metadata_is_in_the_prompt_and_no_path_leaves_the_folder(tmp_path):
    secret = write(tmp_path / "secret.txt", "swordfish")
    pdf = write(tmp_path / "skills/office/pdf/Skill.md", PDF).parent
    write(pdf / "docs/forms.md", "\ufeffUse\r\nink.")
    write(pdf / "font.ttf", b"\xff\0")
    write(pdf / ".env", "swordfish")
    (pdf / "out.md").symlink_to(secret)
    (pdf / "up").symlink_to(tmp_path)
    agent = Agent("a", model=(model := Reader()), capabilities=[Skills(tmp_path / "skills")])

    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "chat")
        assert chat.call("pdf_custom SKILL.md").text == (
            f"Read FORMS.md first.\n\nFiles of this skill, in {pdf}: font.ttf, docs/forms.md"
        )
        assert model.prompt.endswith("\n- pdf_custom: Fill in forms")
        assert "FORMS" not in model.prompt
        assert chat.call("pdf .\\docs\\FORMS.md").text == "Use\nink."
        assert "font.ttf is not UTF-8" in chat.call("pdf font.ttf").text
        assert "There are: pdf_custom." in chat.call("word SKILL.md").text
        for path in ("no.md", "../../../secret.txt", secret, "out.md", "up/secret.txt", ".env"):
            said = chat.call(f"pdf_custom {path}").text
            assert said.endswith("It has: SKILL.md, font.ttf, docs/forms.md.")


def test_bound_tools_are_offered_once_loaded_and_only_in_that_session():
    sums = Skill("sums", "Adding", "Use total.", resources={"more.md": "More"}, tools=[total])
    bills = Skill("bills", "Billing", "Use total too.", tools=[total])
    agent = Agent("a", model=Reader(), capabilities=[Skills(sums, bills)])
    agent = cloudpickle.loads(cloudpickle.dumps(agent))  # as it travels to its actor
    model = agent.model

    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "chat")
        chat.call("sums_custom wrong.md")
        assert model.tools == [LOAD]
        assert chat.call("sums_custom more.md").text == "More"
        runtime.restart()
        chat.call("Hello")
        assert model.tools == ["total", LOAD]
        runtime.call(agent, "Hello")
        assert model.tools == [LOAD]


def test_an_optional_folder_is_watched_and_several_share_one_tool(tmp_path, caplog):
    group = ToolGroup("more", "More", capabilities=[Skills(Skill("sums", "Adding", "Add."))])
    later = Skills(tmp_path / "skills", source="workspace", optional=True)
    agent = Agent("a", model=(model := Reader()), capabilities=[group, later])

    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "chat")
        chat.call("Hello")
        assert (model.tools, model.prompt) == ([], "")

        write(tmp_path / "skills/pdf/SKILL.md", PDF)
        write(tmp_path / "skills/bad/SKILL.md", b"\xff")
        assert chat.call("pdf_workspace SKILL.md").text == "Read FORMS.md first."
        assert "There are: pdf_workspace." in chat.call("sums_custom SKILL.md").text
        assert caplog.text.count("skills/bad cannot be read") == 1

        chat.emit(ToolsEquipped(groups=["more"]))
        assert chat.call("sums_custom SKILL.md").text == "Add."
        assert chat.call("pdf_workspace SKILL.md").text == "Read FORMS.md first."
        assert (model.tools, model.prompt.count("## Skills")) == ([LOAD], 1)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PDF.replace("\n", "\r\n"),
        PDF.replace("\n", "\r"),
        PDF.replace("\n", "  \n\n"),
        "\n\n# PDF\n<!-- Generated -->\n\n" + PDF,
        PDF.replace("name", "Name").replace("description", "DESCRIPTION"),
        PDF.replace(": ", "\uff1a"),
        PDF.replace(": ", ":"),
        PDF.replace(": ", ":\xa0"),
        PDF.replace("name: pdf\n", "allowed-tools: Bash(git:*)\nhint: [a] [b]\n"),
        PDF.replace("Fill in ", ">-\n\tFill in\n\t"),
        PDF.replace("Fill in ", "Fill in\n"),
    ],
)
def test_a_skill_reads_the_same_however_it_is_saved(tmp_path, saved):
    folder = write(tmp_path / "pdf/SKILL.md", saved).parent

    assert Skill.from_folder(folder) == Skill(
        "pdf", "Fill in forms", "Read FORMS.md first.", folder=folder
    )


@pytest.mark.parametrize(
    ("block", "fields"),
    [
        ("description: Use when: asked\nmax: 3", {"description": "Use when: asked", "max": 3}),
        ('description: "Say "hi""\ntools:\n- a', {"description": 'Say "hi"', "tools": ["a"]}),
        ("name: 1.10\ndescription: no", {"name": "1.10", "description": "no"}),
        (
            "name: a\nmade: 2026-13-45\nglob: *.py",
            {"name": "a", "made": "2026-13-45", "glob": "*.py"},
        ),
    ],
)
def test_front_matter_need_not_be_strict_yaml(tmp_path, block, fields):
    file = write(tmp_path / "a.md", f"---\n{block}\n---\nText\n\n---\nMore")

    assert front_matter.read(file) == (fields, "Text\n\n---\nMore")


def test_without_front_matter_the_folder_and_the_first_paragraph_serve(tmp_path):
    text = "# Tea\n\nBrew tea\nwell.\n\n---\nNote: hot\n---\nPour."
    skill = Skill.from_folder(write(tmp_path / "tea/SKILL.md", text).parent)

    assert (skill.name, skill.description, skill.instructions) == ("tea", "Brew tea well.", text)


def test_mistakes_are_named(tmp_path):
    file = write(tmp_path / "pdf/SKILL.md", PDF)
    (tmp_path / "link").mkdir()
    (tmp_path / "link/SKILL.md").symlink_to(file)

    for make, problem in [
        (lambda: Skills(tmp_path / "none"), "optional=True"),
        (lambda: Skills([file.parent]), "Write Skills"),
        (lambda: Skills(file.parent, Skill("pdf", "", "")), "Two skills are named pdf"),
        (lambda: Skills(tmp_path / "link"), "no link out"),
        (lambda: Skill("a", "b", "c", resources={"d": b""}), "path: text"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            make()
    with pytest.raises(InputError, match="does not end"):
        front_matter.read(write(file, "---\nname: pdf\nText"))
