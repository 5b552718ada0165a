"""What a person does next, given a snapshot. Each command names what it saw, as the page does."""

import json

OWN_TOOLS = ["charge", "charge", "lookup", "lookup", "refund"]
TOOLS = [*OWN_TOOLS, "delegate"]
LONGEST_QUEUE = 2

# Weights by the session's status. None leaves the turn alone for a moment.
WHILE_RUNNING = {None: 60, "submit": 14, "steer": 12, "interrupt": 8, "cancel": 3, "inject": 3}
WHILE_PENDING = {"settle": 85, "submit": 10, "cancel": 5}
WHILE_INTERRUPTED = {"resume": 80, "submit": 10, "cancel": 10}


def next_command(random, session, id, snapshot, receipts_of):
    """`receipts_of(call_id)` is how one finds out whether a call took effect."""
    queued = [turn for turn in snapshot["turns"] if turn["status"] == "queued"]
    latest = next((turn for turn in reversed(snapshot["turns"]) if turn["runId"]), None)
    match verb := _choose_verb(random, snapshot):
        case "submit" if len(queued) < LONGEST_QUEUE:
            replies = [
                random.choices(TOOLS, k=random.randint(1, 3)) for _ in range(random.randint(0, 2))
            ]
            script = json.dumps({"id": id, "session": session, "replies": replies})
            return {"verb": verb, "message": script, "wait": random.random() < 0.3}
        case "steer" | "inject":
            return {"verb": verb, "message": f"{verb} {id}"}
        case "interrupt":
            return {"verb": verb, "run": latest["runId"]}
        case "resume":
            return {"verb": verb, "turn": latest["turnId"]}
        case "cancel":
            return {"verb": verb, "turn": random.choice([latest, *queued])["turnId"]}
        case "settle":
            return _settle(random, random.choice(snapshot["pending"]), receipts_of)
    return None


def _choose_verb(random, snapshot):
    weights = {"submit": 1}
    if snapshot["pending"]:
        weights = WHILE_PENDING
    elif snapshot["status"] == "running":
        weights = WHILE_RUNNING
    elif snapshot["status"] == "interrupted":
        weights = WHILE_INTERRUPTED
    return random.choices(list(weights), list(weights.values()))[0]


def _settle(random, pending, receipts_of):
    target = {"request": pending["requestId"], "call": pending["call"]["id"]}
    if pending["kind"] == "confirmation":
        return {"verb": "approve", **target, "approved": random.random() < 0.8}
    receipts = receipts_of(target["call"])
    if random.random() < 0.5:  # also if it did run: a second effect is then the person's choice
        decision = {"rerun": True}
    else:
        decision = {"result": receipts[-1]} if receipts else {"error": "It never ran."}
    return {"verb": "reconcile", **target, "decision": decision}
