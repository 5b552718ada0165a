"""The evidence of one eventful session in which nothing went wrong, for tests to doctor."""

import copy

from tests.chaos.checker.evidence import Event, Session
from tests.chaos.checker.shown import IN_A_FRAME

ARGUMENTS = {"amount": 5}
TOOLS = ["charge", "lookup", "refund"]  # each call has its tool's name as its id


def text(words):
    return {"content": [{"type": "text", "text": words}]}


class Story(Session):
    def __init__(self):
        super().__init__(log_id="00000000000000ff")
        self._run = None
        self._ask_for_three_calls()
        self._lose_two_of_them()
        self._settle_and_finish_the_calls()
        self._interrupt_and_resume_the_reply()
        for event in self.log:
            self._show(event, "frame" if event.seq % 2 else "event")

    def emit(self, type, turn="t1", **payload):
        self.head += 1
        self.log.append(Event(self.head, type, 1, self.head, turn, self._run, None, payload))

    def emit_again(self, event):
        self.emit(event.type, event.turn, **event.payload)

    def command(self, verb, answer=None, **fields):
        command = {"id": verb, "verb": verb, "seen": self.head, **fields}
        self.journal.append({"kind": "sent", "command": command})
        answer = answer or {"turnId": "t1"}
        self.journal.append({"kind": "told", "id": command["id"], "answer": answer})

    def runs_of(self, call):
        return [line for line in self.ledger if line["call"] == call]

    def _ask_for_three_calls(self):
        outcome = {"turnId": "t1", "status": "suspended", "reason": "UNKNOWN_OUTCOME"}
        self.command("submit", outcome | {"text": "I will"}, message="Pay")
        message = {"id": "u1", "role": "user", **text("Pay")}
        self.emit("session/created", turn=None)
        self.emit("input/received", kind="submit", message=message)
        self._start("turn/start", "r1")
        self.emit("message/user", message=message)
        self._reason("m1", [["user", "u1", []]], "I", " will")
        self.emit("message/assistant", message={"id": "m1", "role": "assistant", **text("I will")})
        for call in TOOLS:
            self.emit("tool/requested", call={"id": call})
        self.emit(
            "interaction/requested", requestId="q1", kind="confirmation", call={"id": "refund"}
        )

    def _lose_two_of_them(self):
        for call in ("charge", "lookup"):
            self._dispatch(call)
            self.emit("tool/cutoff", toolCallId=call, cause="lost")
        unknown = {"requestId": "q2", "kind": "unknown_outcome", "call": {"id": "charge"}}
        self.emit("interaction/requested", **unknown)
        self._finish("lookup")
        [reply] = self.events("message/assistant")
        self.emit("turn/suspended", reason="UNKNOWN_OUTCOME", replySeq=reply.seq)
        done = {"content": [{"type": "tool_result", "output": text("lookup-2")["content"]}]}
        snapshot = {
            "seq": self.head,
            "status": "suspended",
            "pending": [
                {"requestId": "q1", "kind": "confirmation", "call": {"id": "refund"}},
                unknown,
            ],
            "turns": [{"turnId": "t1", "status": "suspended"}],
            "items": [
                {"id": "model:m1", "kind": "message", "status": "completed", **text("I will")},
                {"id": "tool:t1:lookup", "kind": "tool", "status": "success", **done},
            ],
        }
        self.journal.append({"kind": "snapshot", **snapshot})

    def _settle_and_finish_the_calls(self):
        self.command("reconcile", call="charge", decision={"rerun": True})
        self.emit("recovery/applied", toolCallId="charge", decision="rerun", reason="reconcile")
        self.emit("interaction/resolved", requestId="q2")
        self._start("turn/resumed", "r2")
        self.command("approve", call="refund", approved=True)
        self.emit("tool/decision", toolCallId="refund", approved=True, reason="approve")
        self.emit("interaction/resolved", requestId="q1")
        self._finish("charge")
        self._finish("refund")

    def _interrupt_and_resume_the_reply(self):
        context = [["user", "u1", []], ["assistant", "m1", TOOLS]]
        context += [["tool", f"{call}-result", [call]] for call in TOOLS]
        self._reason("m2", context, "Pa")
        self.command("interrupt", {"requested": True}, run="r2")
        self.emit("run/stop_requested", intent="interrupt")
        self.emit("model/end", modelCallId="m2")
        self.emit("turn/interrupted", reason="INTERRUPTED")
        self.command("resume", turn="t1")
        self._start("turn/resumed", "r3")
        self._reason("m3", context, "Paid")
        self.emit("message/assistant", message={"id": "m3", "role": "assistant", **text("Paid")})
        self.emit("turn/completed", reason="MODEL_STOP", replySeq=self.head)

    def delegate(self):
        """A second turn, whose call a child does after an approval. Returns the child."""
        self.command("submit", {"turnId": "t2"}, id="again", message="Ask")
        message = {"id": "u2", "role": "user", **text("Ask")}
        self.emit("input/received", "t2", kind="submit", message=message)
        self.emit("turn/start", "t2")
        self.emit("message/user", "t2", message=message)
        call = {"toolCallId": "ask", "sessionId": "child"}
        child = self.children["child"] = Session("0000000000000100")

        def below(type, sent=None, **payload):
            child.head += 1
            key = sent and f"request:{self.log_id}:{sent}"
            child.log.append(Event(child.head, type, 1, 0, "c1", None, key, payload))
            if child.head > 1:
                shown = {"eventId": f"{child.log_id}:{child.head}", "payload": dict(payload)}
                source = {"sessionId": "child"}
                self.journal.append({"kind": "nested", "seq": child.head, "source": source} | shown)

        self.emit("child/dispatch", "t2", **call)
        below("session/created", parent={})
        below("input/received", self.head, kind="submit")
        below("turn/start")
        request = {"requestId": "q3", "kind": "confirmation", "call": {"id": "inner"}}
        below("interaction/requested", **request)
        below("turn/suspended")
        self.emit("interaction/requested", "t2", **request, via="ask")
        self.emit("turn/suspended", "t2", reason="PERMISSION_ASKING")
        self.command(
            "approve", {"turnId": "t2"}, id="yes", request="q3", call="inner", approved=True
        )
        self.emit("child/order", "t2", **call, intent="respond", requestId="q3", reason="yes")
        below("parent/order", self.head, intent="respond")
        below("interaction/resolved", requestId="q3")
        below("message/assistant", message={"id": "m4", **text("Done")})
        below("turn/completed")
        self.emit("interaction/resolved", "t2", requestId="q3")
        result = {"state": "success", "output": text("Done")["content"]}
        message = {"id": "ask-result", "role": "tool", "content": [result]}
        self.emit("tool/result", "t2", toolCallId="ask", message=message)
        self.emit("turn/completed", "t2", reason="MODEL_STOP")
        return child

    def _start(self, type, run):
        self.emit(type)
        self._run = run
        self.emit("run/start")

    def _reason(self, id, context, *chunks):
        self.emit("model/dispatch", modelCallId=id)
        self.contexts.append(copy.deepcopy(context))
        for chunk in chunks:
            self.emit("model/chunk", modelCallId=id, chunk=text(chunk))

    def _dispatch(self, call):
        self.emit("tool/dispatch", toolCallId=call, name=call, arguments=ARGUMENTS)
        receipt = f"{call}-{len(self.runs_of(call)) + 1}"
        line = {"call": call, "tool": call, "arguments": ARGUMENTS, "key": f"key-{call}"}
        self.ledger.append(line | {"head": self.head, "receipt": receipt})
        return receipt

    def _finish(self, call):
        result = {"state": "success", "output": text(self._dispatch(call))["content"]}
        message = {"id": f"{call}-result", "role": "tool", "content": [result]}
        self.emit("tool/result", toolCallId=call, message=message)

    def _show(self, event, kind):
        shown = {"kind": kind, "seq": event.seq, "eventId": f"{self.log_id}:{event.seq}"}
        shown |= {"type": event.type, "turnId": event.turn, "runId": event.run}
        payload = copy.deepcopy(event.payload)
        if kind == "event":
            shown |= {"payload": payload, "occurredAt": event.at}
        else:
            shown["data"] = {name: payload[name] for name in IN_A_FRAME if name in payload}
            blocks = payload.get("chunk", {}).get("content", [])
            shown["changes"] = [{"op": "text", "text": block["text"]} for block in blocks]
        self.journal.append(shown)
