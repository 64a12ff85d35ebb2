// The choice of light or dark, which follows the system until the user switches it.

const STORAGE_KEY = "creel-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  const theme = localStorage.getItem(STORAGE_KEY) ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("theme"));
}

export function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem(STORAGE_KEY, theme);
  applyTheme();
}

export function initTheme() {
  prefersDark.onchange = applyTheme;
  applyTheme();
}
