"""A second, much simpler reading of a log, written from `docs/events.md`."""

from tests.chaos.checker.evidence import text_of

FINISHED = ("completed", "cancelled", "failed")


class Replay:
    def __init__(self, events=()):
        self.latest = None  # the turn that started last
        self.turns = {}  # id: status
        self.pending = {}  # request id: (kind, call id)
        self.said = {}  # item id: (status, text)
        self.results = {}  # call id: (state, text)
        for event in events:
            self.apply(event)

    @property
    def status(self):
        return self.turns.get(self.latest, "idle")

    def apply(self, event):
        payload = event.payload
        reply = f"model:{payload.get('modelCallId')}"
        match event.type.split("/"):
            case "input", "received" if payload["kind"] == "submit":
                self.turns[event.turn] = "queued"
            case "turn", "start" | "resumed":
                self.latest, self.turns[event.turn] = event.turn, "running"
            case "turn", status:
                self.turns[event.turn] = status
            case "interaction", "requested":
                self.pending[payload["requestId"]] = (payload["kind"], payload["call"]["id"])
            case "interaction", "resolved":
                self.pending.pop(payload["requestId"], None)
            case "message", role:
                id = f"{'message' if role == 'user' else 'model'}:{payload['message']['id']}"
                self.said[id] = ("completed", text_of(payload["message"]))
            case "model", "chunk" if text := text_of(payload["chunk"]):
                self.said[reply] = ("generating", self.said.get(reply, ("", ""))[1] + text)
            case "model", "end" if reply in self.said:
                self.said[reply] = ("interrupted", self.said[reply][1])
            case "model", "retry":
                self.said.pop(reply, None)
            case "tool", "result":
                [result] = payload["message"]["content"]
                self.results[payload["toolCallId"]] = (result["state"], text_of(payload["message"]))
