// The totals, and a bounded window on the log. While it is closed it does no work.
import { $, oneAtATime, setText } from "../dom.js";
import { formatNumber } from "../i18n.js";
import { eventRow } from "./event-row.js";
import { attempt } from "./notices.js";
import { Scroller } from "./scroller.js";

const MOST_ROWS = 500;
const PAGE_EVENTS = 256;
// A long reply is hundreds of chunks, so finding other rows can take several pages.
const WANTED_ROWS = 30;
const MOST_PAGES = 8;
const TOTALS = {
  historical: "historical",
  working: "working",
  input: "input-tokens",
  output: "output-tokens",
};

export class Inspector {
  #chat = null;
  #conversation = null;
  /** `{first, live}`: the oldest event that was looked at, and whether new ones are added. */
  #window = null;
  #rows = $("events");
  #scroller = new Scroller($("timeline"), $("timeline").firstElementChild);
  #rewind;

  constructor(rewind) {
    this.#rewind = rewind;
    $("filter").oninput = () => {
      for (const row of this.#rows.children) this.#filter(row);
    };
    $("chunks").onchange = $("latest-events").onclick = () => this.#restart();
    $("earlier-events").onclick = oneAtATime(() => this.#loadEarlier());
  }

  /** `conversation` is null while there is nothing to inspect, or nobody looks. */
  show(chat, conversation) {
    this.#chat = chat;
    if (conversation !== this.#conversation || !this.#window) {
      this.#conversation = conversation;
      this.#restart();
    }
    for (const [name, id] of Object.entries(TOTALS)) {
      setText($(id), formatNumber(conversation?.totals[name] ?? 0));
    }
  }

  add(frame) {
    if (!this.#conversation || !this.#window.live || !this.#wants(frame)) return;
    if (this.#rows.childElementCount >= MOST_ROWS) {
      // Making room would take away what is being read.
      if (!this.#scroller.following) return this.#setWindow({ live: false });
      this.#setWindow({ first: Number(this.#rows.firstChild.dataset.seq) + 1 });
      this.#rows.firstChild.remove();
    }
    this.#rows.append(this.#row(frame));
  }

  #restart() {
    const trace = this.#conversation?.trace ?? [];
    this.#window = {};
    this.#setWindow({ first: trace[0]?.seq ?? 1, live: true });
    this.#rows.replaceChildren(...this.#rowsOf(trace));
    this.#scroller.toEnd();
    if (this.#rows.childElementCount < WANTED_ROWS) this.#loadEarlier();
  }

  #loadEarlier() {
    const [chat, window] = [this.#chat, this.#window];
    return attempt(chat, async () => {
      let found = 0;
      for (let page = 0; page < MOST_PAGES && found < WANTED_ROWS && window.first > 1; page++) {
        const { first } = window;
        const after = Math.max(0, first - 1 - PAGE_EVENTS);
        const events = await chat.events(after, first - 1 - after);
        if (window !== this.#window || first !== window.first) return;
        const rows = this.#rowsOf(events.map((each) => ({ ...each, runId: each.executionRunId })));
        found += rows.filter((row) => !row.hidden).length;
        this.#scroller.keeping(this.#rows.querySelector(".event:not([hidden])"), () => {
          this.#rows.prepend(...rows);
          this.#setWindow({ first: after + 1 });
        });
        while (this.#rows.childElementCount > MOST_ROWS) {
          this.#rows.lastChild.remove();
          this.#setWindow({ live: false });
        }
      }
    });
  }

  #setWindow(changes) {
    Object.assign(this.#window, changes);
    $("earlier-events").hidden = this.#window.first <= 1;
    $("latest-events").hidden = this.#window.live;
  }

  #wants({ type }) {
    return $("chunks").checked || !type.endsWith("/chunk");
  }

  #rowsOf(frames) {
    return frames.filter((frame) => this.#wants(frame)).map((frame) => this.#row(frame));
  }

  #row(frame) {
    return this.#filter(eventRow(this.#chat, frame, this.#rewind));
  }

  #filter(row) {
    const words = $("filter").value.toLowerCase().split(/\s+/);
    row.hidden = !words.every((word) => row.dataset.words.includes(word));
    return row;
  }
}
