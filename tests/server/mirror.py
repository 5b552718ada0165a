"""A client that has a snapshot and from then on nothing but frames, as `docs/http.md` describes."""

import copy

KEPT_CURRENT = (
    "seq",
    "items",
    "turns",
    "waiting",
    "pending",
    "retries",
    "historicalMessages",
    "workingMessages",
    "usage",
)


def comparable(snapshot):
    view = {name: snapshot[name] for name in KEPT_CURRENT}
    view["turns"] = {turn["turnId"]: turn for turn in view["turns"]}
    view["pending"] = sorted(view["pending"], key=lambda frame: frame["seq"])
    # Steered and injected messages go ahead of the queue.
    view["waiting"] = sorted(view["waiting"], key=lambda each: each["kind"] == "submit")
    return view


class Mirror:
    def __init__(self, snapshot):
        self.seq = snapshot["seq"]
        self._counts = {name: snapshot[name] for name in ("historicalMessages", "workingMessages")}
        self._usage = dict(snapshot["usage"])
        self._items = {item["id"]: copy.deepcopy(item) for item in snapshot["items"]}
        self._turns = {turn["turnId"]: turn for turn in snapshot["turns"]}
        self._waiting = {each["id"]: each for each in snapshot["waiting"]}
        self._pending = {each["data"]["requestId"]: each for each in snapshot["pending"]}
        self._retries = {each["id"]: each for each in snapshot["retries"]}

    @property
    def view(self):
        lists = {
            "items": self._items,
            "turns": self._turns,
            "waiting": self._waiting,
            "pending": self._pending,
            "retries": self._retries,
        }
        values = {name: list(each.values()) for name, each in lists.items()}
        return comparable({"seq": self.seq, "usage": self._usage, **self._counts, **values})

    def apply(self, frame):
        assert frame["seq"] == self.seq + 1, "a gap or a repeat"
        self.seq += 1
        frame = copy.deepcopy(frame)
        for change in frame.pop("changes"):
            self._change(change, frame)

    def _change(self, change, frame):
        match change:
            case {"op": "item", "item": item}:
                self._items[item["id"]] = item
            case {"op": "text", "id": id, "text": text}:
                block = self._items[id]["content"][0]
                block["text" if block["type"] == "text" else "content"] += text
            case {"op": "thinking", "id": id, "text": text}:
                self._items[id]["content"][1]["thinking"] += text
            case {"op": "progress", "id": id, "notes": notes}:
                self._items[id]["progress"] += notes
            case {"op": "drop", "id": id}:
                del self._items[id]
            case {"op": "turn", "turn": turn}:
                self._turns[turn["turnId"]] = turn
            case {"op": "stop", "turnId": id, "intent": intent}:
                self._turns[id] = {**self._turns[id], "stopping": intent}
            case {"op": "wait", "input": input}:
                self._waiting[input["id"]] = input
            case {"op": "unwait", "id": id}:
                del self._waiting[id]
            case {"op": "ask"}:
                self._pending[frame["data"]["requestId"]] = frame
            case {"op": "settle", "requestId": id}:
                del self._pending[id]
            case {"op": "retry", "retry": retry}:
                self._retries[retry["id"]] = retry
            case {"op": "unretry", "id": id}:
                self._retries.pop(id, None)
            case {"op": "count", "usage": usage}:
                self._counts = {name: n + change[name] for name, n in self._counts.items()}
                self._usage = {
                    name: self._usage.get(name, 0) + usage.get(name, 0)
                    for name in self._usage | usage
                }
            case _:
                raise AssertionError(f"unknown change: {change}")
