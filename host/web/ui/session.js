// Who is signed in. Asking that again and again also shows whether the manager is answering.

import { SESSION_HEADER, errorText, hasStatus, request, useSession } from "./api.js";
import { timestamp } from "./format.js";
import { Poll, warn } from "./polling.js";

/** Tabs share the page's half of the token under this key, as they share the cookie. */
const STORAGE_KEY = "creel-session";
/** A manager that takes longer than this to name the user counts as not answering. */
const ANSWER_TIMEOUT_MS = 3000;

const watcher = new Poll(new AbortController().signal);

/** @param {string} code */
export async function signIn(code) {
  const response = await request("session", { method: "POST", headers: { "creel-link": code } });
  localStorage.setItem(STORAGE_KEY, (await response.json()).half);
}

export async function signOut() {
  await request("session", { method: "DELETE" });
  localStorage.removeItem(STORAGE_KEY);
  location.reload();
}

/** Returns null if the half is no longer good. @param {string} half @returns {Promise<Session | null>} */
async function describe(half) {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  try {
    return await (await request("session", { signal, headers: { [SESSION_HEADER]: half } })).json();
  } catch (error) {
    if (hasStatus(error, 401)) return null;
    throw error;
  }
}

/**
 * Calls `show` once the manager has said who is signed in, and again whenever that changes.
 * @param {(session: Session | null) => void} show
 */
export function watchSession(show) {
  /** @type {{ half: string, session: Session | null, at: number } | undefined} */
  let known;
  watcher.restart(async (signal) => {
    const half = localStorage.getItem(STORAGE_KEY) ?? "";
    if (known?.half === half && !known.session) return;
    let session;
    try {
      session = half ? await describe(half) : null;
    } catch (error) {
      const age = known?.session ? ` This page is as of ${timestamp(known.at)}.` : "";
      return warn("session", errorText(error) + age);
    }
    if (signal.aborted) return;
    warn("session");
    const hasChanged = known?.half !== half || !session;
    known = { half, session, at: Date.now() };
    useSession(half);
    if (hasChanged) show(session);
  });
}
