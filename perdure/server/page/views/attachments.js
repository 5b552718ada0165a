// The images of the message that is being written. They are too large for the browser's local
// storage, so they last as long as the page.
import { $, focusComposer, h, keyedList } from "../dom.js";
import { say, unsay } from "../i18n.js";
import { icon } from "../icons.js";
import { dataAddress } from "./media.js";

const MOST_MEGABYTES = 10; // in base64, they and the text fit the server's largest body
const MOST_IMAGES = 20;

export class Attachments {
  #byConversation = new Map();
  #images = [];
  #onChange;
  #showAll = keyedList(
    $("attachments"),
    (image) => image,
    (image) => this.#thumbnail(image),
  );

  constructor(onChange) {
    this.#onChange = onChange;
    $("attach").onclick = () => $("files").click();
    $("files").onchange = ({ target }) => {
      this.#add([...target.files]);
      target.value = "";
    };
    $("message").addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // Spreadsheets and word processors offer a picture of the text that was copied.
      if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add([...files]);
    });
  }

  open({ agent, id }) {
    const key = JSON.stringify([agent, id]);
    if (!this.#byConversation.has(key)) this.#byConversation.set(key, this.#early());
    this.#images = this.#byConversation.get(key);
    this.#showAll(this.#images);
  }

  get count() {
    return this.#images.length;
  }

  /** What is attached now: its `blocks`, a `digest` of them, and `remove()` for once it is sent. */
  async take() {
    const [list, images] = [this.#images, [...this.#images]];
    const addresses = await Promise.all(images.map((image) => image.address));
    const data = addresses.map((address) => address.slice(address.indexOf(",") + 1));
    return {
      blocks: images.map(({ file }, at) => ({
        type: "image",
        source: { type: "base64", media_type: file.type, data: data[at] },
      })),
      digest: data.map(digest).join(),
      remove: () => images.forEach((image) => this.#remove(list, image)),
    };
  }

  /** What was attached while the page was still starting belongs to the first conversation. */
  #early() {
    return this.#byConversation.size ? [] : this.#images;
  }

  #add(files) {
    const all = [...this.#images.map((image) => image.file), ...files];
    const bytes = all.reduce((sum, file) => sum + file.size, 0);
    if (!files.every((file) => file.type.startsWith("image/") && file.size)) {
      return say($("refusal"), "attach.notAnImage");
    }
    if (bytes > MOST_MEGABYTES * 2 ** 20 || all.length > MOST_IMAGES) {
      return say($("refusal"), "attach.tooMuch", { count: MOST_IMAGES, size: MOST_MEGABYTES });
    }
    unsay($("refusal"));
    const list = this.#images;
    for (const file of files) {
      const image = { file, address: dataAddress(file) };
      image.address.catch(() => {
        this.#remove(list, image);
        say($("refusal"), "attach.unreadable");
      });
      list.push(image);
    }
    this.#changed();
  }

  #remove(list, image) {
    if (list.includes(image)) list.splice(list.indexOf(image), 1);
    this.#changed();
  }

  #changed() {
    this.#showAll(this.#images);
    this.#onChange();
  }

  #thumbnail(image) {
    const picture = h("img", { alt: image.file.name, title: image.file.name });
    image.address.then(
      (address) => (picture.src = address),
      () => {},
    );
    const onclick = () => {
      this.#remove(this.#images, image);
      focusComposer();
    };
    const remove = h("button.icon-button", { label: "attach.remove", onclick }, icon("close"));
    return h("li", {}, picture, remove);
  }
}

/** FNV-1a. It only tells a retry from a new message, and plain-http hosts lack `crypto.subtle`. */
function digest(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return `${text.length}:${hash}`;
}
