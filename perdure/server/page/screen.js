// Keeps every view in step with the selected conversation.
import { Chat } from "./chat.js";
import { textOf } from "./conversation.js";
import { $, excerpt, h, ignoreSecondClicks } from "./dom.js";
import { t } from "./i18n.js";
import { Composer } from "./views/composer.js";
import { showConnection, showHeader, showStage } from "./views/header.js";
import { Inspector } from "./views/inspector.js";
import { announce } from "./views/notices.js";
import { Panels } from "./views/panels.js";
import { Past } from "./views/past.js";
import { presets } from "./views/presets.js";
import { Requests } from "./views/requests.js";
import { ScopeCard } from "./views/scope-card.js";
import { Sidebar } from "./views/sidebar.js";
import { Transcript } from "./views/transcript.js";
import { TurnBar } from "./views/turn-bar.js";

const ANNOUNCED_CHARS = 600;
/** These make up most frames, and need nothing redrawn but their own item and the totals. */
const LOCAL_CHANGES = new Set(["text", "thinking", "progress", "drop", "count"]);

export class Screen {
  chat = null;
  sidebar = new Sidebar(() => this.draw());
  panels = new Panels(() => this.draw());
  past = new Past(() => this.draw());
  #requests = new Requests();
  #scope = new ScopeCard();
  #turnBar = new TurnBar();
  #inspector = new Inspector((seq) => {
    this.past.goTo(seq);
    this.panels.closeDrawer();
  });
  #composer = new Composer(() => {
    this.#transcript.toEnd();
    this.sidebar.refresh();
  });
  #showPresets = presets((text) => this.#composer.sendPreset(text));
  #transcript;
  #due = null;

  constructor(fork) {
    const footer = h("div", {}, this.#scope.element, this.#requests.element);
    this.#transcript = new Transcript($("live"), footer, fork);
    [$("dock"), $("preset-cards"), this.#requests.element].forEach(ignoreSecondClicks);
    this.#composer.show();
  }

  open(agent, id, listing) {
    this.chat?.close();
    this.chat = new Chat(agent, id, {
      loaded: () => this.#load(),
      changed: (change) => this.#change(change),
      advanced: (frame) => {
        this.#inspector.add(frame);
        this.#scope.hear(frame);
        this.#drawSoon("totals");
      },
      speakersChanged: () => this.#drawSoon("totals"),
      connectionChanged: () => this.draw(),
    });
    this.sidebar.open(this.chat, listing);
    this.#composer.open(this.chat);
    this.#load();
    this.chat.connection.connect();
  }

  draw() {
    const { chat, sidebar } = this;
    if (!chat) return;
    const { conversation, connection } = chat;
    showHeader(chat, sidebar.title, sidebar.model);
    showConnection(connection.state);
    if (connection.state === "failed") showStage("failure", connection.error);
    else if (!conversation) showStage("loading");
    else if (this.past.shown !== null) showStage("past");
    else showStage(conversation.items.size || conversation.latestTurn ? "live" : "welcome");
    sidebar.show();
    this.#showPresets(sidebar.model);
    this.#requests.show(chat);
    this.#turnBar.show(chat);
    this.#composer.show();
    this.#drawTotals();
  }

  #drawTotals() {
    this.past.show();
    this.#turnBar.showSpeakers(this.chat);
    this.#inspector.show(this.chat, this.panels.inspecting ? this.chat.conversation : null);
  }

  /** Once for all the frames that arrived together. `extent` is "totals" or "all". */
  #drawSoon(extent) {
    if (!this.#due) {
      requestAnimationFrame(() => {
        const all = this.#due === "all";
        this.#due = null;
        if (all) this.draw();
        else this.#drawTotals();
      });
    }
    if (this.#due !== "all") this.#due = extent;
  }

  #load() {
    this.past.open(this.chat);
    this.#scope.open(this.chat.conversation?.workflow ? this.chat : null);
    this.#transcript.show(this.chat, this.chat.conversation);
    this.draw();
    this.#transcript.toEnd();
  }

  #change(change) {
    this.#transcript.apply(change);
    if (LOCAL_CHANGES.has(change.op)) return;
    this.#drawSoon("all");
    const { item, turn } = change;
    if (item?.role === "assistant" && item.status === "completed" && textOf(item)) {
      announce(excerpt(textOf(item), ANNOUNCED_CHARS));
    } else if (item?.note?.warning) {
      announce(excerpt(item.note.text, ANNOUNCED_CHARS));
    } else if (turn && turn.status !== "queued") {
      announce(t(`status.${turn.status}`));
    } else if (change.op === "retry") {
      announce(t("turn.retrying"));
    } else if (change.op === "ask") {
      const { kind, askedBy } = [...this.chat.conversation.pending.values()].at(-1).data;
      announce(t(`request.${kind}`));
      if (askedBy) announce(t("askedBy", { agent: askedBy.at(-1) }));
    }
  }
}
