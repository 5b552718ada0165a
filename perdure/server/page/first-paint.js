// Not a module: those run after the first paint, which would then flash the wrong theme.
try {
  const theme = JSON.parse(localStorage.getItem(`perdure:${location.pathname}:theme`));
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is off, so the system's theme stands.
}
