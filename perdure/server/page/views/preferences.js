import { $ } from "../dom.js";
import { language, setLanguage } from "../i18n.js";
import { recall, remember } from "../storage.js";

function choose(group, current, onChange) {
  for (const input of $(group).querySelectorAll("input")) input.checked = input.value === current;
  $(group).addEventListener("change", ({ target }) => onChange(target.value));
}

export function offerPreferences(onLanguage) {
  choose("language", language, (code) => {
    setLanguage(code);
    onLanguage();
  });
  choose("theme", recall("theme") ?? "system", (theme) => {
    remember("theme", theme);
    document.documentElement.dataset.theme = theme;
  });
}
