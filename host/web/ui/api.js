// Requests to the manager. This module does not know what pages show.

/**
 * The header for the page's half of the session's token. The other half is a cookie that no script
 * can read.
 */
export const SESSION_HEADER = "creel-session";

/**
 * The half that belongs to the user whom the header names. When another tab signs in, it stops
 * matching the cookie, so this tab is refused until it has caught up.
 */
let sessionHalf = "";

/** @param {string} half */
export function useSession(half) {
  sessionHalf = half;
}

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {number[]} statuses */
export const hasStatus = (error, ...statuses) =>
  error instanceof ApiError && statuses.includes(error.status);

/** @param {unknown} error */
export function errorText(error) {
  // Advice that names a path of the API is of no use on a page.
  if (error instanceof ApiError) return error.message.replace(/\nhelp: .*`[A-Z]+ \/.*/, "");
  return `This page has failed: ${error}`;
}

/** @returns {never} */
function unanswered() {
  throw new ApiError(0, "The manager is not answering.");
}

/** @param {string} path @param {RequestInit} [options] */
export async function request(path, options = {}) {
  const headers = { [SESSION_HEADER]: sessionHalf, ...options.headers };
  const sent = fetch(`/api/v1/${path}`, { ...options, headers, redirect: "manual" });
  const response = await sent.catch(unanswered);
  if (response.ok) return response;
  if (response.type === "opaqueredirect") {
    throw new ApiError(307, "Another manager has taken over. `creel ui` signs you in there.");
  }
  const body = await response.json().catch(() => null);
  const fallback = `The manager is not answering (HTTP ${response.status}).`;
  throw new ApiError(response.status, body?.RemoteException?.message ?? fallback);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export async function get(path, signal) {
  return (await request(path, { signal })).json().catch(unanswered);
}

/** @param {string} method @param {string} path @param {unknown} body */
export function send(method, path, body) {
  const headers = { "content-type": "application/json" };
  return request(path, { method, headers, body: JSON.stringify(body) });
}
