import { h } from "../dom.js";
import { t } from "../i18n.js";
import { icon } from "../icons.js";
import { announce, toast } from "./notices.js";

const CONFIRMATION_MS = 1500;

export function copyButton(label, getText) {
  const onclick = async () => {
    if (!(await copy(getText()))) return toast(t("notCopied"));
    announce(t("copied"));
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), CONFIRMATION_MS);
  };
  const button = h("button.icon-button.small", { label, onclick }, icon("copy"));
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain-http hosts have no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  }
}
