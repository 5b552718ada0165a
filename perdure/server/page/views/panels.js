// The list and the inspector stand beside the conversation where there is room. Where there is
// none they are drawers, and the rest of the page is inert behind them.
import { $ } from "../dom.js";
import { recall, remember } from "../storage.js";

// The same widths as in layout.css.
const DRAWER = {
  sidebar: matchMedia("(width < 760px)"),
  inspector: matchMedia("(width < 1140px)"),
};

export class Panels {
  #open = { sidebar: false, inspector: recall("inspector") === true && !DRAWER.inspector.matches };
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    for (const name of Object.keys(DRAWER)) {
      $(`open-${name}`).onclick = () => this.#toggle(name, !this.#open[name]);
      $(`close-${name}`).onclick = () => this.#toggle(name, false);
      DRAWER[name].addEventListener("change", () => {
        this.#open[name] = false;
        this.#show();
        onChange();
      });
    }
    $("scrim").onclick = () => this.closeDrawer();
    this.#show();
  }

  get inspecting() {
    return this.#open.inspector;
  }

  /** Whether there was one to close. */
  closeDrawer() {
    const drawer = this.#drawer();
    if (drawer) this.#toggle(drawer, false);
    return Boolean(drawer);
  }

  #drawer() {
    return Object.keys(DRAWER).find((name) => this.#open[name] && DRAWER[name].matches);
  }

  #toggle(name, open) {
    this.#open[name] = open;
    if (name === "inspector") remember("inspector", open);
    this.#show();
    $(open ? name : `open-${name}`).focus({ preventScroll: true });
    this.#onChange();
  }

  #show() {
    const drawer = this.#drawer();
    for (const [name, open] of Object.entries(this.#open)) {
      $(name).classList.toggle("open", open);
      $(`open-${name}`).ariaExpanded = open;
    }
    for (const id of ["skip", "sidebar", "main", "inspector"]) {
      $(id).inert = Boolean(drawer) && id !== drawer;
    }
    $("scrim").hidden = !drawer;
  }
}
