// A page of a session, and the server's changes to it. Which event changes what is not known here.
const TRACE_FRAMES = 80;
const KEPT_NOTES = 100;

const byKey = (values, keyOf) => new Map(values.map((value) => [keyOf(value), value]));

export class Conversation {
  /** Changes to items that have not been loaded, kept while an earlier page is on its way. */
  #missed = null;

  /** From a snapshot, or from a page of history, which has fewer fields. */
  constructor(page) {
    this.seq = page.seq;
    this.workflow = Boolean(page.workflow);
    this.earlier = page.earlier;
    this.items = byKey(page.items, (item) => item.id);
    this.turns = byKey(page.turns, (turn) => turn.turnId);
    this.latestTurn = page.turns.findLast((turn) => turn.runId) ?? null;
    this.waiting = byKey(page.waiting ?? [], (input) => input.id);
    this.pending = byKey(page.pending ?? [], (frame) => frame.data.requestId);
    this.retries = byKey(page.retries ?? [], (retry) => retry.id);
    this.trace = page.trace ?? [];
    this.totals = { historical: 0, working: 0, input: 0, output: 0 };
    this.#count(page);
  }

  get status() {
    return this.latestTurn?.status ?? "idle";
  }

  /** Applies a frame, and calls `changed` after each change that had an effect. */
  advance(frame, changed) {
    const { changes, ...bare } = frame;
    this.seq = frame.seq;
    const { seq, type, turnId, runId } = frame;
    if (this.trace.push({ seq, type, turnId, runId }) > TRACE_FRAMES) this.trace.shift();
    for (const change of changes) {
      if (this.#apply(change, bare)) changed(change);
      else this.#missed?.push(change);
    }
  }

  /** `fetchPage(at, before)` gives the page before this one, as it stood at event `at`. */
  async extend(fetchPage) {
    if (this.#missed) return;
    const before = this.earlier;
    const missed = (this.#missed = []);
    const page = await fetchPage(this.seq, before).finally(() => (this.#missed = null));
    if (before !== this.earlier) return;
    this.earlier = page.earlier;
    this.items = new Map([...byKey(page.items, (item) => item.id), ...this.items]);
    this.turns = new Map([...byKey(page.turns, (turn) => turn.turnId), ...this.turns]);
    for (const change of missed) this.#apply(change);
  }

  /** Forgets all but the last `count` items. They can be loaded again as earlier pages. */
  trim(count) {
    const kept = [...this.items.values()].slice(-count);
    const shown = new Set(kept.map((item) => item.turnId));
    this.items = byKey(kept, (item) => item.id);
    this.earlier = kept[0].seq;
    for (const [id, turn] of this.turns) {
      if (!shown.has(id) && turn !== this.latestTurn) this.turns.delete(id);
    }
  }

  #apply(change, frame) {
    const item = this.items.get(change.id);
    switch (change.op) {
      case "item":
        if (change.item.seq < (this.earlier ?? 0)) return false;
        this.items.set(change.item.id, change.item);
        return true;
      case "text":
        if (item) item.content[0][item.kind === "tool" ? "content" : "text"] += change.text;
        return Boolean(item);
      case "thinking":
        if (item) item.content[1].thinking += change.text;
        return Boolean(item);
      case "progress":
        if (item) item.progress = item.progress.concat(change.notes).slice(-KEPT_NOTES);
        return Boolean(item);
      case "drop":
        return this.items.delete(change.id);
      case "turn":
        this.#putTurn(change.turn);
        return true;
      case "stop":
        if (this.turns.has(change.turnId)) this.turns.get(change.turnId).stopping = change.intent;
        return true;
      case "wait":
        this.waiting.set(change.input.id, change.input);
        return true;
      case "unwait":
        this.waiting.delete(change.id);
        return true;
      case "ask":
        this.pending.set(frame.data.requestId, frame);
        return true;
      case "settle":
        this.pending.delete(change.requestId);
        return true;
      case "retry":
        this.retries.set(change.retry.id, change.retry);
        return true;
      case "unretry":
        return this.retries.delete(change.id);
      case "count":
        this.#count(change);
        return true;
      default:
        return false;
    }
  }

  #putTurn(turn) {
    const superseded = this.turns.get(turn.turnId)?.runId && this.latestTurn.turnId !== turn.turnId;
    this.turns.set(turn.turnId, turn);
    if (turn.runId && !superseded) this.latestTurn = turn;
  }

  #count({ historicalMessages, workingMessages, usage }) {
    this.totals.historical += historicalMessages ?? 0;
    this.totals.working += workingMessages ?? 0;
    this.totals.input += usage?.inputTokens ?? 0;
    this.totals.output += usage?.outputTokens ?? 0;
  }
}

export const textOf = (item) => item.content.map((block) => block.text ?? "").join("");
