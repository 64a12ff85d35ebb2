// What an application has produced, to download: its files, its standard output and its report.

import { onChoice } from "./address.js";
import { errorText, get, request } from "./api.js";
import { h, update } from "./dom.js";
import { abbreviator, count, size } from "./format.js";
import { poll } from "./polling.js";
import { card, paged, table } from "./widgets.js";

const PAGE_SIZE = 8;
const PATH_LENGTH = 80;
/** Listing the files takes a pass over every result, so it is done seldom. */
const LIST_INTERVAL_MS = 3000;
/** The browser has this long to start saving a download before its bytes are freed. */
const SAVE_TIMEOUT_MS = 60_000;

/**
 * A plain link could not send the session's header, so the page fetches the bytes and has the browser
 * save them. Their type says that they are no page, so that a user's file never runs in this origin.
 * @param {string} path @param {string} name
 */
async function download(path, name) {
  const bytes = await (await request(path)).blob();
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_TIMEOUT_MS);
}

/** @param {App} app Its page keeps this current. @param {AbortSignal} signal */
export function outputsCard(app, signal) {
  const [content, status] = [h("div"), h("p", { class: "muted whole", role: "status" })];
  /** @type {{ files: Record<string, number>, more: boolean }} */
  let list = { files: {}, more: false };

  /** @param {string} text @param {string} path @param {string} name @param {Record<string, string>} [looks] */
  function button(text, path, name, looks) {
    async function onclick() {
      update(status, `Fetching ${name}…`);
      update(status, await download(`apps/${app.id}/${path}`, name).then(() => "", errorText));
    }
    return h("button", { ...looks, "data-key": path, onclick }, text);
  }

  function show() {
    const files = Object.entries(list.files);
    const [rows, pager] = paged(files, PAGE_SIZE, "files");
    const shorten = abbreviator(
      rows.map(([path]) => path),
      PATH_LENGTH,
    );
    /** @param {[string, number]} file */
    function fileButton([path]) {
      const parts = path.split("/");
      const source = `outputs/${parts.map(encodeURIComponent).join("/")}?partial=true`;
      return button(shorten(path), source, parts[parts.length - 1], { class: "link", title: path });
    }
    const tools = [
      button("Standard output", "stdout?partial=true", `${app.id}.txt`),
      button("Report", "report", `${app.id}.csv`),
      files.length > 0 && button("All files", "outputs?partial=true", `${app.id}.tar`),
      pager,
    ];
    const body = table(
      [
        [list.more ? `The first ${count(files.length)} files` : "File", fileButton, "name path"],
        ["Size", ([, bytes]) => size(bytes), "number"],
      ],
      rows,
      { key: ([path]) => path, empty: `It has no output files${app.ending ? "" : " yet"}.` },
    );
    update(content, card("Outputs", tools, body));
  }

  let listed = "";
  poll(
    signal,
    async () => {
      const version = `${app.journal} ${app.ending?.at}`;
      if (version === listed) return;
      list = await get(`apps/${app.id}/files`, signal);
      listed = version;
      show();
    },
    LIST_INTERVAL_MS,
  );
  onChoice(signal, show);
  return h("div", "stack", content, status);
}
