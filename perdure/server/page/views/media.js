// Images, audio and video. Stored ones are fetched, since an element cannot send the token.
import { h } from "../dom.js";
import { formatBytes } from "../i18n.js";
import { icon } from "../icons.js";

const KINDS = ["image", "audio", "video"];
const SVG = "image/svg+xml";
const addresses = new FinalizationRegistry((address) => URL.revokeObjectURL(address));

export function dataAddress(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** The media among an item's blocks. */
export class Gallery {
  element = h("div.gallery", { hidden: true });
  #chat;
  #shown = "[]";

  constructor(chat) {
    this.#chat = chat;
  }

  show(blocks) {
    const media = blocks.filter((block) => KINDS.includes(block.type));
    const key = JSON.stringify(media);
    if (key === this.#shown) return;
    this.#shown = key;
    this.element.hidden = media.length === 0;
    this.element.replaceChildren(
      ...media.map((block) =>
        block.source.type === "stored" ? stored(this.#chat, block) : remote(block),
      ),
    );
  }
}

/** Loading it would tell its host who reads this conversation, and when. */
function remote({ type, source: { url } }) {
  const link = { href: url, title: url, target: "_blank", rel: "noopener noreferrer" };
  const safe = /^https?:\/\//i.test(url);
  const address = safe ? h("a.address", link, url) : h("span.address", {}, url);
  return h("div.file", {}, icon("link"), h("span", { phrase: `media.${type}` }), address);
}

function stored(chat, { type, source }) {
  const element = h("div.media");
  const facts = `${source.media_type} · ${formatBytes(source.size)}`;
  const file = (...contents) =>
    element.replaceChildren(
      h("div.file", {}, icon("clip"), h("span.address", {}, facts), ...contents),
    );
  const load = async () => {
    file(h("span.spinner"));
    try {
      const bytes = await chat.media(source.id);
      const player = await playerOf(type, bytes, source.media_type, element);
      // Neither the browser nor the sender is sure to know the format.
      player.onerror = () => {
        const href = blobAddress(bytes, "application/octet-stream", element);
        const download = `${type}.${source.media_type.split(/[/+]/)[1]}`;
        file(h("a", { href, download, phrase: "media.save" }));
      };
      player.title = facts;
      element.replaceChildren(type === "image" ? zoomable(player) : player);
    } catch {
      file(h("button.button.quiet", { phrase: "media.reload", onclick: load }));
    }
  };
  file();
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    load();
  });
  observer.observe(element);
  return element;
}

/** A blob's address has this page's origin, so none may have a type that opens as a document. */
async function playerOf(kind, bytes, type, owner) {
  const src =
    type === SVG && kind === "image"
      ? await dataAddress(new Blob([bytes], { type }))
      : blobAddress(bytes, /xml/.test(type) ? "application/octet-stream" : type, owner);
  const label = `media.${kind}`;
  return kind === "image" ? h("img", { src, label }) : h(kind, { src, label, controls: true });
}

function blobAddress(bytes, type, owner) {
  const address = URL.createObjectURL(new Blob([bytes], { type }));
  addresses.register(owner, address);
  return address;
}

function zoomable(image) {
  const onclick = () => (button.ariaPressed = button.ariaPressed !== "true");
  const button = h("button.zoom", { label: "media.zoom", "aria-pressed": "false", onclick }, image);
  return button;
}
