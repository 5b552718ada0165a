const NEAR_END_PX = 24;

/** Keeps a growing list at its end, but only while the reader is there. */
export class Scroller {
  following = true;
  #element;
  #top = 0;
  #onChange;

  constructor(element, content, onChange = () => {}) {
    this.#element = element;
    this.#onChange = onChange;
    element.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    // An observer runs once a frame, after layout, however many changes came.
    const observer = new ResizeObserver(() => {
      this.#scrolled();
      if (this.following) this.toEnd();
    });
    observer.observe(element);
    observer.observe(content);
    // What the reader opens must not be scrolled away by its own growth.
    element.addEventListener("click", ({ target }) => {
      if (!target.closest("summary, .long-text > button, .zoom")) return;
      this.following = false;
      requestAnimationFrame(() => this.#follow(this.#atEnd()));
    });
  }

  toEnd() {
    this.#element.scrollTop = this.#element.scrollHeight;
    this.#top = this.#element.scrollTop;
    this.#follow(true);
  }

  /** Runs `change`, which adds or removes something above `anchor`, without moving `anchor`. */
  keeping(anchor, change) {
    const before = anchor?.getBoundingClientRect().top;
    change();
    if (!anchor?.isConnected) return;
    this.#element.scrollTop += anchor.getBoundingClientRect().top - before;
    this.#top = this.#element.scrollTop;
  }

  #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#element;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  #scrolled() {
    // Growth also moves the end away. Only a move upwards is the reader leaving it.
    const top = this.#element.scrollTop;
    if (this.#atEnd()) this.#follow(true);
    else if (top < this.#top) this.#follow(false);
    this.#top = top;
  }

  #follow(following) {
    this.following = following;
    this.#onChange(following);
  }
}
