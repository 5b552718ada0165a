from perdure import Agent
from perdure.knowledge import Document, Knowledge, MemoryStore
from perdure.testing import FunctionModel, ToolCall


class Script:
    """A model that answers "Answer N", after making the calls that it was told to."""

    def __init__(self):
        self.seen = []
        self.calls = []

    async def _reply(self, messages):
        self.seen.append([each.text for each in messages])
        yield self.calls.pop(0) if self.calls else f"Answer {len(self.seen)}"

    def agent(self, *capabilities, **options):
        return Agent("a", model=FunctionModel(self._reply), capabilities=capabilities, **options)

    def will_call(self, name, **arguments):
        self.calls.append(ToolCall(name, arguments))

    @property
    def last(self):
        return self.seen[-1][-1]


class Shelf(Knowledge):
    def __init__(self, *documents):
        self.documents = documents or [Document("Refunds take 14 days.", 0.9, "terms.md")]
        self.asked = []
        self.error = None

    def search(self, query, config):
        self.asked.append((query, [each.text for each in config.history]))
        if self.error:
            raise self.error
        return self.documents


class Diary(MemoryStore):
    def __init__(self):
        self.batches = []
        self.error = None

    def record(self, user, entries):
        if self.error:
            raise self.error
        self.batches.append([each.text for each in entries])

    def recall(self, user, query, limit=5):
        return [Document("Likes tea.", 0.9)]


def notes(session):
    return [item.note for item in session.snapshot().items if item.note]


def tool_states(session):
    return [item.status for item in session.snapshot().items if item.kind == "tool"]


def log_of(session):
    return "".join(str(event.payload) for event in session.events())


def pdf(*pages):
    """A file with one line of text on each page."""
    from io import BytesIO

    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def entries(**values):
        return DictionaryObject(
            {
                NameObject(f"/{name}"): NameObject(each) if isinstance(each, str) else each
                for name, each in values.items()
            }
        )

    writer = PdfWriter()
    for text in pages:
        page = writer.add_blank_page(600, 800)
        font = entries(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page.update(entries(Resources=entries(Font=entries(F=font))))
        content = ContentStream(None, None)
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    writer.write(data := BytesIO())
    return data.getvalue()
