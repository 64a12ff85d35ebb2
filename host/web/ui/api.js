// Requests to the manager, and polling to keep a page current. This module does not know what
// pages show.

import { byId } from "./dom.js";

/**
 * The storage key and the header for the page's half of the session's token. The other half is a
 * cookie that no script can read.
 */
const SESSION_HALF = "creel-session";
const POLL_INTERVAL_MS = 1000;

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {RequestInit} [options] */
export async function request(path, options = {}) {
  const headers = { [SESSION_HALF]: localStorage.getItem(SESSION_HALF) ?? "", ...options.headers };
  const response = await fetch(`/api/v1/${path}`, { ...options, headers, redirect: "manual" });
  if (response.ok) return response;
  if (response.type === "opaqueredirect") {
    throw new ApiError(307, "Another manager has taken over. `creel ui` signs you in there.");
  }
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.RemoteException?.message ?? response.statusText);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/** @param {string} code */
export async function signIn(code) {
  const response = await request("session", { method: "POST", headers: { "creel-link": code } });
  localStorage.setItem(SESSION_HALF, (await response.json()).half);
}

export async function signOut() {
  await request("session", { method: "DELETE" });
  localStorage.removeItem(SESSION_HALF);
  location.reload();
}

/** @param {unknown} error */
export function errorText(error) {
  return error instanceof ApiError ? error.message : "The manager is not answering.";
}

/** Shows what is wrong above the page, or hides that notice if there is no error. @param {unknown} [error] */
export function showError(error) {
  if (error instanceof ApiError && error.status === 401) dispatchEvent(new Event("signed-out"));
  else
    Object.assign(byId("trouble"), { hidden: !error, textContent: error ? errorText(error) : "" });
}

/**
 * Runs `refresh` now, and again and again while the page is in view. A refresh that is slow is
 * repeated less often, so that an open tab never keeps the manager busy.
 * @param {AbortSignal} signal @param {() => Promise<void>} refresh
 */
export async function poll(signal, refresh, intervalMs = POLL_INTERVAL_MS) {
  let failed = false;
  while (!signal.aborted) {
    const start = performance.now();
    try {
      await refresh();
      if (failed) showError();
      failed = false;
    } catch (error) {
      if (signal.aborted) return;
      failed = true;
      showError(error);
    }
    const took = performance.now() - start;
    await new Promise((resume) =>
      setTimeout(resume, Math.max(intervalMs, Math.min(4 * took, 10_000))),
    );
    // A hidden tab gets no animation frames, so this waits until the tab is visible.
    await new Promise(requestAnimationFrame);
  }
}
