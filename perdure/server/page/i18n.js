// Elements carry the keys of their words, so a change of language rebuilds nothing.
import { recall, remember } from "./storage.js";
import en from "./strings/en.js";
import zh from "./strings/zh.js";

const LANGUAGES = { en: { tag: "en", strings: en }, zh: { tag: "zh-Hans", strings: zh } };

export let language =
  [recall("language"), ...navigator.languages.map((tag) => tag.split("-")[0])].find((code) =>
    Object.hasOwn(LANGUAGES, code),
  ) ?? "en";

export const locale = () => LANGUAGES[language].tag;

const numbers = new Intl.NumberFormat("en"); // both languages group digits alike
export const formatNumber = (number) => numbers.format(number);

export function formatBytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 999_500 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

function formatTime(milliseconds) {
  const time = new Date(milliseconds);
  const dateStyle = time.toDateString() === new Date().toDateString() ? undefined : "medium";
  return time.toLocaleString(locale(), { dateStyle, timeStyle: "medium" });
}

/** The value named `time` is in milliseconds since the epoch. */
export function t(key, values = {}) {
  const phrase = LANGUAGES[language].strings[key] ?? key;
  return phrase.replace(/\{(\w+)\}/g, (_, name) => {
    if (name === "time") return formatTime(values.time);
    return typeof values[name] === "number" ? formatNumber(values[name]) : values[name];
  });
}

/** Give an element words that follow the language. */
export function say(element, key, values) {
  element.dataset.phrase = key;
  if (values) element.dataset.values = JSON.stringify(values);
  translate(element);
}

export function unsay(element, text = "") {
  delete element.dataset.phrase;
  if (element.textContent !== text) element.textContent = text;
}

export function translate(element) {
  const { phrase, values, label, placeholder } = element.dataset;
  if (phrase) {
    const text = t(phrase, values && JSON.parse(values));
    if (element.textContent !== text) element.textContent = text;
  }
  if (label) {
    element.setAttribute("aria-label", t(label));
    if (element.matches("button, [type=radio]")) element.title = t(label);
  }
  if (placeholder) element.placeholder = t(placeholder);
}

export function translatePage() {
  document.documentElement.lang = locale();
  document.querySelectorAll("[data-phrase], [data-label], [data-placeholder]").forEach(translate);
}

export function setLanguage(code) {
  language = code;
  remember("language", code);
  translatePage();
}
