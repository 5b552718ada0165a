import { $ } from "../dom.js";
import { say } from "../i18n.js";

const dialog = $("confirm");
$("keep").onclick = () => dialog.close();
$("erase").onclick = () => dialog.close("erase");

export function confirmDeletion(title) {
  say($("confirm-text"), "delete.text", { title });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "erase");
  });
}
