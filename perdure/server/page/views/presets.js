import { $, focusComposer, h } from "../dom.js";

const PRESETS = ["slow", "ask", "pay"];

/** Only the demo model knows these commands. Returns a function that takes the model's name. */
export function presets(send) {
  for (const name of PRESETS) {
    const command = `/${name}`;
    const onclick = () => {
      send(command);
      focusComposer();
    };
    const about = h("span", { phrase: `preset.${name}` });
    $("preset-cards").append(h("button.preset", { onclick }, h("code", {}, command), about));
    $("presets").append(h("button.chip", { onclick }, command));
  }
  const show = (model) => ($("presets").hidden = $("preset-cards").hidden = model !== "demo");
  show(null);
  return show;
}
