// Signs in, and shows the page that the address names.

import { ApiError, errorText, get, showError, signIn, signOut } from "./api.js";
import { byId, h } from "./dom.js";
import { initShortcuts } from "./keys.js";
import { appPage } from "./pages/app.js";
import { appsPage } from "./pages/apps.js";
import { nodePage, nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { initTheme, switchTheme } from "./theme.js";

/** A section's list, and the page for one of its members. @type {Map<string, Page[]>} */
const SECTIONS = new Map([
  ["apps", [appsPage, appPage]],
  ["nodes", [nodesPage, nodePage]],
  ["queues", [queuesPage]],
]);
const SIGN_IN = "#sign-in=";

/** Aborts the requests and timers of the page that is shown. */
let showing = new AbortController();

/** @param {(signal: AbortSignal) => Node[]} build */
function show(build) {
  showing.abort();
  showing = new AbortController();
  showError();
  byId("page").replaceChildren(...build(showing.signal));
  scrollTo(0, 0);
}

function route() {
  const [path, query] = location.hash.split("?");
  const [, section = "", name = ""] = path.split("/");
  const page = SECTIONS.get(section)?.[name ? 1 : 0] ?? overviewPage;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  document.title = [name || section, "Creel"].filter(Boolean).join(" · ");
  // Pages put the name into a path of the API, so a slash or a query in it must be escaped. The
  // escapes that it already has are kept as they are.
  show((signal) =>
    page(signal, encodeURIComponent(name).replaceAll("%25", "%"), new URLSearchParams(query)),
  );
  byId("page").focus({ preventScroll: true });
}

/** @param {string} [problem] */
function askToSignIn(problem) {
  byId("who").textContent = "";
  byId("sign-out").hidden = true;
  const how = h(
    "p",
    "muted",
    "Run ",
    h("code", {}, "creel ui"),
    " and open the link that it prints.",
  );
  show(() => [
    h(
      "div",
      "card welcome",
      h("h1", {}, "Sign in to Creel"),
      how,
      problem && h("p", "failed", problem),
    ),
  ]);
}

async function start() {
  let problem;
  if (location.hash.startsWith(SIGN_IN)) {
    const code = location.hash.slice(SIGN_IN.length);
    history.replaceState(null, "", "#/");
    problem = await signIn(code).catch((error) => errorText(error).split("\n")[0]);
  }
  try {
    /** @type {{ user: { name: string }, cluster: string }} */
    const { user, cluster } = await get("session");
    byId("who").textContent = `${user.name} on ${cluster}`;
    byId("sign-out").hidden = false;
    route();
  } catch (error) {
    askToSignIn(
      problem || (error instanceof ApiError && error.status === 401 ? "" : errorText(error)),
    );
  }
}

addEventListener("hashchange", () => (location.hash.startsWith(SIGN_IN) ? start() : route()));
addEventListener("signed-out", () => askToSignIn());
byId("sign-out").onclick = () => signOut().catch(showError);
byId("theme").onclick = switchTheme;
initTheme();
initShortcuts();
start();
