"""A model that does what a message's JSON says, sums up, and notes lines that start with FACT."""

import json
import re

from perdure import Agent, ModelError, Usage
from perdure.harness import compaction, remembering
from perdure.testing import FunctionModel, ToolCall


def check_pairs(messages):
    awaited = []
    for message in messages:
        assert [each.id for each in message.tool_results] == awaited[:1]
        awaited = awaited[1:] or [call.id for call in message.tool_calls]
    assert not awaited


class Scribe:
    def __init__(self, most_chars=None):
        self.most_chars = most_chars
        self.requests = []
        self.chores = []
        self.broken = set()

    async def reply(self, messages):
        if self.most_chars and sum(len(each.text) for each in messages[1:]) > self.most_chars:
            raise ModelError("prompt is too long: 9 tokens > 8 maximum", status=400)
        kinds = {
            "summary": compaction.INSTRUCTIONS,
            "flush": remembering.EXTRACT,
            "consolidation": remembering.CONSOLIDATE,
        }
        kind = next((k for k, text in kinds.items() if messages[0].text.startswith(text)), None)
        for piece in self._chore(kind, messages[-1].text) if kind else self._step(messages):
            yield piece
        yield Usage(input_tokens=1)

    def _chore(self, kind, prompt):
        self.chores.append(kind)
        if kind in self.broken:
            raise ModelError("HTTP 401: no key", status=401)
        if kind == "summary":
            return [f"Summary of {prompt.count(chr(10) + '{')} more."]
        source = prompt.partition("<conversation>")[2] if kind == "flush" else prompt
        return ["\n".join(f"- {x}" for x in re.findall(r"FACT [\w ]+", source)) or "NO_REPLY"]

    def _step(self, messages):
        check_pairs(messages)
        self.requests = [*self.requests[-20:], list(messages)]
        last = messages[-1]
        if last.role == "tool":
            return [last.text if len(last.text) < 70_000 else "A lot."]
        if last.text.startswith("["):
            return [ToolCall(name, arguments) for name, arguments in json.loads(last.text)]
        return ["Noted."]

    def agent(self, *capabilities, **options):
        model = FunctionModel(self.reply)
        return Agent("notes", model=model, instructions="Hi.", capabilities=capabilities, **options)


def calls(*wanted):
    return json.dumps(wanted)


def use(chat, name, /, **arguments):
    """The result's text."""
    return chat.call(calls((name, arguments))).text


def notes(chat):
    return [item.note for item in chat.snapshot(limit=1000).items if item.note]
