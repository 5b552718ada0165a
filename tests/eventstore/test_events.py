import pickle

import pytest

from perdure.eventstore import errors
from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Entry, Payload, Record, Vocabulary


class Noted(Payload):
    type = "note/added"

    note_text: str
    author: str | None = None


class NotedInLines(Payload):
    type = "note/added"
    version = 2

    lines: tuple[str, ...]


NOTE = Record(7, "note/added", 1, 1000, "turn", "run", "key", '{"noteText":"hi"}')
VOCABULARY = Vocabulary([Noted, NotedInLines])


def test_an_event_is_stored_under_its_declared_name_as_camel_case_json():
    assert Entry(7, 1000, "turn", "run", Noted(note_text="hi"), "key").encode() == NOTE


@pytest.mark.parametrize("payload", [Noted(note_text='\0 🦜 "\n'), NotedInLines(lines=("a", "b"))])
def test_each_version_decodes_to_what_was_encoded(payload):
    entry = Entry(7, 1000, "turn", None, payload, "key")

    assert VOCABULARY.decode(entry.encode()) == entry


def test_a_field_added_by_a_later_release_is_ignored():
    record = NOTE._replace(data='{"noteText":"hi","mood":"fine"}')

    assert VOCABULARY.decode(record).payload == Noted(note_text="hi")


@pytest.mark.parametrize("record", [NOTE._replace(type="note/burnt"), NOTE._replace(version=3)])
def test_an_unknown_type_or_version_asks_for_an_upgrade(record):
    named = f"Event 7 is '{record.type}' version {record.version}.*Upgrade perdure"

    with pytest.raises(DamagedLogError, match=named):
        VOCABULARY.decode(record)


@pytest.mark.parametrize("data", ["", '{"noteText":"priv', '{"author":"private"}', '["private"]'])
def test_an_invalid_payload_is_named_and_not_quoted(data):
    with pytest.raises(DamagedLogError, match="Event 7 is not a valid 'note/added'") as raised:
        VOCABULARY.decode(NOTE._replace(data=data))

    assert "priv" not in str(raised.value)


@pytest.mark.parametrize("field", Record._fields)
def test_the_checksum_covers_every_field(field):
    assert NOTE._replace(**{field: getattr(NOTE, field) * 2}).checksum() != NOTE.checksum()


def test_the_checksum_is_part_of_the_stored_format():
    assert NOTE.checksum() == 1168755102


@pytest.mark.parametrize("kind", [each for each in vars(errors).values() if isinstance(each, type)])
def test_errors_survive_pickling(kind):
    copy = pickle.loads(pickle.dumps(kind("What to do.")))

    assert (type(copy), str(copy)) == (kind, "What to do.")
    assert isinstance(copy, errors.PerdureError)
