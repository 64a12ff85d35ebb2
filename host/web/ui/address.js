// The address holds the view: which page is shown, and what has been chosen on it. So a view can be
// shared, and survives a reload and the back button. It has the form `#/SECTION/NAME?CHOICES`.

export function currentAddress() {
  const [path, ...query] = location.hash.split("?");
  return { path, choices: new URLSearchParams(query.join("?")) };
}

/** Returns a choice of the current view, or an empty string. @param {string} name */
export const chosen = (name) => currentAddress().choices.get(name) ?? "";

/**
 * Changes some choices, and removes those that are given as empty.
 * @param {Record<string, string | number>} changes
 * @param {{ replace?: boolean }} [options] With `replace`, going back skips the view that is left.
 */
export function choose(changes, { replace } = {}) {
  const { path, choices } = currentAddress();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") choices.delete(name);
    else choices.set(name, `${value}`);
  }
  const address = (path || "#/") + (choices.size > 0 ? `?${choices}` : "");
  if (replace) location.replace(address);
  else location.assign(address);
}

/** Calls `show` whenever the choices change on one page. @param {AbortSignal} signal @param {() => void} show */
export const onChoice = (signal, show) => addEventListener("choice", show, { signal });

/** @param {"apps" | "nodes"} section @param {string} name @param {Record<string, string>} [choices] */
export function addressOf(section, name, choices) {
  const path = `#/${section}` + (name && `/${encodeURIComponent(name)}`);
  return choices ? `${path}?${new URLSearchParams(choices)}` : path;
}
