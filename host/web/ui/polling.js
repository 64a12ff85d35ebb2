// Keeping a page current, and warning when it is not.

import { errorText, hasStatus } from "./api.js";
import { byId } from "./dom.js";

const POLL_INTERVAL_MS = 1000;

/** What each failing poll has to say. @type {Map<unknown, string>} */
const warnings = new Map();

/** Shows a warning at the top of the window, or takes back that source's. @param {unknown} source @param {string} [text] */
export function warn(source, text) {
  if (text) warnings.set(source, text);
  else warnings.delete(source);
  // The session's poll says how old the page is, so its warning is the one to show.
  const shown = warnings.get("session") ?? [...warnings.values()][0] ?? "";
  const banner = byId("trouble");
  if (banner.textContent !== shown) banner.textContent = shown;
  banner.hidden = !shown;
  byId("page").classList.toggle("stale", warnings.has("session"));
}

/**
 * Runs `refresh` now, and again and again while the page is in view. A refresh that is slow is
 * repeated up to ten times less often, to spare the manager.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 */
export async function poll(signal, refresh, intervalMs = POLL_INTERVAL_MS) {
  signal.addEventListener("abort", () => warn(refresh));
  while (!signal.aborted) {
    let pauseMs = POLL_INTERVAL_MS;
    try {
      const start = performance.now();
      await refresh();
      warn(refresh);
      pauseMs = Math.max(intervalMs, Math.min(4 * (performance.now() - start), 10 * intervalMs));
    } catch (error) {
      // The session's poll deals with a user who is no longer signed in.
      if (!signal.aborted && !hasStatus(error, 401)) warn(refresh, errorText(error));
    }
    await new Promise((resume) => setTimeout(resume, pauseMs));
    // A hidden tab gets no animation frames, so this waits until the tab is visible.
    await new Promise(requestAnimationFrame);
  }
}

/** A poll that starts afresh whenever what it should ask for changes. */
export class Poll {
  #current = new AbortController();

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.signal = signal;
  }

  /** @param {(signal: AbortSignal) => Promise<void>} refresh @param {number} [intervalMs] */
  restart(refresh, intervalMs) {
    this.#current.abort();
    this.#current = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#current.signal]);
    poll(signal, () => refresh(signal), intervalMs);
  }
}
