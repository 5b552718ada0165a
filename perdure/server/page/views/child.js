// What a child session does for one call, inside that call's card. Closed, it holds nothing.
import { Conversation } from "../conversation.js";
import { arrange, h, oneAtATime } from "../dom.js";
import { translate } from "../i18n.js";
import { viewOf } from "./items.js";
import { attempt } from "./notices.js";
import { ScopeCard } from "./scope-card.js";

const SELF_OPENED = 3; // among one session's children, so that a fan-out stays a list
const LINGER_MS = 150; // a child that is done by then is not worth loading
const MOST_ITEMS = 300;
const ITEMS_AFTER_TRIM = 200;

/** For each session, those of its children that are open without the reader's wish. */
const selfOpened = new WeakMap();

export class ChildView {
  #details;
  #siblings;
  #session;
  #agent;
  #live;
  #listener;
  #finished = null;
  /** Its log could not be read or is gone, as for a fork whose original was deleted. */
  #missing = false;
  #conversation = null;
  #callSeq = 0;
  /** The frames that came while the snapshot is on its way. */
  #early = null;
  #views = new Map();
  #list = h("div.items");
  #scope = new ScopeCard();
  #spinner = h("span.spinner", { role: "status", label: "loading", hidden: true });
  #reload = h("button.button.quiet", {
    phrase: "child.reload",
    hidden: true,
    onclick: () => this.#load(),
  });
  #earlier = h("button.button.earlier", {
    phrase: "earlier",
    hidden: true,
    onclick: oneAtATime(() => attempt(this.#session, () => this.#loadEarlier())),
  });
  #element;

  /** The listener has `loaded()`, and `speaks(text)` for the start of a reply, or null. */
  constructor(details, parent, link, live, listener) {
    if (!selfOpened.has(parent)) selfOpened.set(parent, new Set());
    this.#details = details;
    this.#siblings = selfOpened.get(parent);
    this.#session = parent.team.child(parent, link);
    this.#agent = link.agent;
    this.#live = live;
    this.#listener = listener;
    this.#element = h(
      "div.nested",
      { role: "group", "aria-label": link.agent },
      ...[this.#spinner, this.#reload, this.#earlier, this.#list, this.#scope.element],
    );
    details.firstElementChild.after(this.#element);
    details.addEventListener("toggle", () => (details.open ? this.#load() : this.#clear()));
    // What the reader has touched is theirs to close.
    for (const type of ["click", "focusin"]) {
      details.addEventListener(type, () => this.#siblings.delete(this));
    }
  }

  /** In the past, an unfinished child's log would show what came later. */
  get #shown() {
    return this.#live || this.#finished;
  }

  /** Whether the card can do without the call's arguments and result. */
  get tellsAll() {
    return this.#shown && !this.#missing;
  }

  show(finished) {
    if (finished === this.#finished) return;
    this.#finished = finished;
    this.#element.hidden = !this.#shown;
    const { team, address } = this.#session;
    if (finished && this.#siblings.delete(this)) this.#details.open = false;
    if (this.#details.open) this.#load();
    if (finished || !this.#live) return;
    team.watch(address, (frame) => this.#hear(frame));
    this.#listener.speaks(team.saying(address));
    setTimeout(() => this.#openByItself(), LINGER_MS);
  }

  #openByItself() {
    for (const each of this.#siblings) if (!each.#details.isConnected) this.#siblings.delete(each);
    if (this.#finished || this.#details.open || !this.#details.isConnected) return;
    if (this.#siblings.size >= SELF_OPENED) return;
    this.#siblings.add(this);
    this.#details.open = true;
  }

  #hear(frame) {
    this.#listener.speaks(this.#session.team.saying(this.#session.address));
    if (this.#early) this.#early.push(frame);
    else this.#advance(frame);
  }

  async #load() {
    if (!this.#shown) return;
    const early = (this.#early = []);
    this.#reload.hidden = true;
    this.#spinner.hidden = Boolean(this.#conversation);
    const snapshot = await this.#session.snapshot().catch(() => null);
    if (early !== this.#early) return;
    const gone = snapshot && this.#finished && snapshot.callSeq > snapshot.seq;
    this.#missing = !snapshot || gone;
    this.#element.hidden = Boolean(gone);
    this.#listener.loaded();
    if (!snapshot) {
      this.#clear();
      this.#reload.hidden = false;
      return;
    }
    this.#early = null;
    this.#spinner.hidden = true;
    this.#conversation = new Conversation(snapshot);
    this.#callSeq = snapshot.callSeq;
    // Its scope is that of the present.
    this.#scope.open(snapshot.workflow && this.#live ? this.#session : null);
    this.#showItems();
    for (const frame of early) this.#advance(frame);
  }

  #clear() {
    if (this.#live) this.#session.team.unwatchBelow(this.#session.address);
    this.#early = this.#conversation = null;
    this.#spinner.hidden = true;
    this.#scope.open(null);
    this.#showItems();
  }

  #advance(frame) {
    const conversation = this.#conversation;
    // The snapshot may be ahead of the stream.
    if (!conversation || frame.seq <= conversation.seq) return;
    this.#scope.hear(frame);
    conversation.advance(frame, ({ op, id, item }) => {
      if (["text", "thinking", "progress"].includes(op)) {
        this.#views.get(id)?.show(conversation.items.get(id), true);
      } else if (op === "item" && item.seq >= this.#callSeq) {
        const row = this.#showItem(item);
        if (!row.parentNode) this.#list.append(row);
      } else if (op === "drop") {
        this.#showItems();
      }
    });
    if (conversation.items.size > MOST_ITEMS && this.#siblings.has(this)) {
      conversation.trim(ITEMS_AFTER_TRIM);
      this.#showItems();
    }
  }

  #showItems() {
    const { items = new Map(), earlier } = this.#conversation ?? {};
    for (const id of this.#views.keys()) if (!items.has(id)) this.#views.delete(id);
    const ofThisCall = [...items.values()].filter((item) => item.seq >= this.#callSeq);
    arrange(
      this.#list,
      ofThisCall.map((item) => this.#showItem(item)),
    );
    this.#earlier.hidden = !earlier || ofThisCall.length < items.size || earlier <= this.#callSeq;
  }

  #showItem(item) {
    if (!this.#views.has(item.id)) {
      const view = viewOf(item, this.#session, this.#live);
      this.#relabel(view.element);
      this.#views.set(item.id, view);
    }
    const view = this.#views.get(item.id);
    Object.assign(view.element.dataset, { id: item.id, status: item.status });
    view.show(item);
    return view.element;
  }

  /** "You" and "Agent" are the two who talk at the root. */
  #relabel(element) {
    if (element.dataset.label === "you") element.dataset.label = "child.brief";
    if (element.dataset.label === "agent") {
      delete element.dataset.label;
      element.ariaLabel = this.#agent;
    }
    translate(element);
  }

  async #loadEarlier() {
    await this.#conversation.extend(this.#session.history);
    const focused = document.activeElement === this.#earlier;
    this.#showItems();
    if (focused && this.#earlier.hidden) this.#details.firstElementChild.focus();
  }
}
