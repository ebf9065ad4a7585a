// Light or dark: as the system says, until a choice is made here.

const STORED = "rayagent.theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(STORED) ?? "";

export function otherTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  return (root.dataset.theme || system) === "dark" ? "light" : "dark";
}

export function switchTheme() {
  root.dataset.theme = otherTheme();
  localStorage.setItem(STORED, root.dataset.theme);
}
