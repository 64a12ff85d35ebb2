// Speaking to the manager, and keeping a page current. It knows nothing of what pages show.

import { byId } from "./dom.js";

/** Half of the session's token. The other half is a cookie that no script can read. */
const HALF = "creel-session";
const PERIOD_MS = 1000;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} [options] */
export async function request(path, options = {}) {
  const headers = { [HALF]: localStorage.getItem(HALF) ?? "", ...options.headers };
  const response = await fetch(`/api/v1/${path}`, { ...options, headers, redirect: "manual" });
  if (response.ok) return response;
  if (response.type === "opaqueredirect") {
    throw new Refusal(307, "Another manager has taken over. `creel ui` signs you in there.");
  }
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.RemoteException?.message ?? response.statusText);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/** @param {string} code */
export async function signIn(code) {
  const response = await request("session", { method: "POST", headers: { "creel-link": code } });
  localStorage.setItem(HALF, (await response.json()).half);
}

export async function signOut() {
  await request("session", { method: "DELETE" });
  localStorage.removeItem(HALF);
  location.reload();
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Refusal ? error.message : "The manager is not answering.";
}

/** Shows what is wrong above the page, or with no error, takes that away. @param {unknown} [error] */
export function report(error) {
  if (error instanceof Refusal && error.status === 401) dispatchEvent(new Event("signed-out"));
  else
    Object.assign(byId("trouble"), { hidden: !error, textContent: error ? describe(error) : "" });
}

/**
 * Runs `refresh` now, and again and again while the page is in view. A refresh that is slow is
 * repeated less often, so that an open tab never keeps the manager busy.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 */
export async function poll(signal, refresh, period = PERIOD_MS) {
  let failed = false;
  while (!signal.aborted) {
    const start = performance.now();
    try {
      await refresh();
      if (failed) report();
      failed = false;
    } catch (error) {
      if (signal.aborted) return;
      failed = true;
      report(error);
    }
    const took = performance.now() - start;
    await new Promise((resume) => setTimeout(resume, Math.max(period, Math.min(4 * took, 10_000))));
    // A hidden tab gets no frames.
    await new Promise(requestAnimationFrame);
  }
}
