const SVG = "http://www.w3.org/2000/svg";
const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const spot = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: "M12 4 2.8 20h18.4zM12 10.5v4M12 17.2v.1",
  check: "m5 12.5 4.5 4.5L19 7.5",
  clip: "m19.5 11.5-7.3 7.3a4.9 4.9 0 0 1-7-7l7.5-7.4a3.3 3.3 0 0 1 4.6 4.6l-7.4 7.5a1.6 1.6 0 0 1-2.3-2.4l6.8-6.8",
  clock: `${RING}M12 7.5V12l3 2`,
  close: "m6 6 12 12M18 6 6 18",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2M5 15a2 2 0 0 1-1-2V6a2 2 0 0 1 2-2h7a2 2 0 0 1 2 1",
  down: "M12 5v14m-6-6 6 6 6-6",
  fork: `${spot(6, 5.5, 2.2)}${spot(18, 5.5, 2.2)}${spot(12, 18.5, 2.2)}M6 8v1a3 3 0 0 0 3 3h6a3 3 0 0 0 3-3V8M12 12v4`,
  left: "m14.5 6-6 6 6 6",
  link: "M10 14a4 4 0 0 0 5.7 0l3.1-3.1a4 4 0 0 0-5.7-5.7l-1 1M14 10a4 4 0 0 0-5.7 0l-3.1 3.1a4 4 0 0 0 5.7 5.7l1-1",
  menu: "M4 7h16M4 12h16M4 17h10",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  panel: "M5 4.5h14a2 2 0 0 1 2 2v11a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2v-11a2 2 0 0 1 2-2M14.5 4.5v15",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13L18.5 12z",
  plus: "M12 5v14M5 12h14",
  question: `${RING}M9.5 9.7a2.5 2.5 0 1 1 3.6 2.2c-.7.4-1.1.9-1.1 1.6M12 16.6v.1`,
  right: "m9.5 6 6 6-6 6",
  ring: RING,
  screen: "M5 5h14a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2M8 20h8M12 16v4",
  send: "M12 19V5m-6 6 6-6 6 6",
  shield: "M12 3 5 6v5.5c0 4.5 3 7.8 7 9.5 4-1.7 7-5 7-9.5V6zM9 12l2.2 2.2L15 10",
  spinner: "M12 4a8 8 0 1 1-8 8",
  stop: `${RING}M5.7 5.7l12.6 12.6`,
  sun: `${spot(12, 12, 3.8)}M12 3v1.5M12 19.5V21M3 12h1.5M19.5 12H21M5.6 5.6l1.1 1.1M17.3 17.3l1.1 1.1M5.6 18.4l1.1-1.1M17.3 6.7l1.1-1.1`,
  trash: "M4 7h16M9.5 7V4.5h5V7M6 7l1 13h10l1-13M10 11v5M14 11v5",
  underWay: `${RING}${spot(12, 12, 2.6)}${spot(12, 12, 0.9)}`,
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

export function drawIcons() {
  for (const element of document.querySelectorAll("[data-icon]")) {
    element.prepend(icon(element.dataset.icon));
  }
}
