// Shows the page that the address names, to the user who is signed in.

import { currentAddress } from "./address.js";
import { errorText } from "./api.js";
import { byId, h } from "./dom.js";
import { initShortcuts } from "./keys.js";
import { appPage } from "./pages/app.js";
import { appsPage } from "./pages/apps.js";
import { nodePage, nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { warn } from "./polling.js";
import { signIn, signOut, watchSession } from "./session.js";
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
/** The path of that page. It is undefined while nobody is signed in. @type {string | undefined} */
let shownPath;

/** @param {(signal: AbortSignal) => Node[]} build */
function show(build) {
  showing.abort();
  showing = new AbortController();
  warn(signOut);
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  byId("page").replaceChildren(...build(showing.signal));
  scrollTo(0, 0);
}

function showPage() {
  shownPath = currentAddress().path;
  const [, section = "", name = ""] = shownPath.split("/");
  const page = SECTIONS.get(section)?.[name ? 1 : 0] ?? overviewPage;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  document.title = [name || section, "Creel"].filter(Boolean).join(" · ");
  // Pages put the name into a path of the API, so a slash or a query in it must be escaped. The
  // escapes that it already has are kept as they are.
  show((signal) => page(signal, encodeURIComponent(name).replaceAll("%25", "%")));
  byId("page").focus({ preventScroll: true });
}

/** @param {string | void} problem */
function askToSignIn(problem) {
  shownPath = undefined;
  const how = ["Run ", h("code", {}, "creel ui"), " and open the link that it prints."];
  show(() => [
    h(
      "div",
      "card welcome",
      h("h1", {}, "Sign in to Creel"),
      h("p", "muted", ...how),
      !!problem && h("p", "failed", problem),
    ),
  ]);
}

async function start() {
  /** @type {string | void} */
  let problem;
  if (location.hash.startsWith(SIGN_IN)) {
    const code = location.hash.slice(SIGN_IN.length);
    history.replaceState(null, "", "#/");
    problem = await signIn(code).catch((error) => errorText(error).split("\n")[0]);
  }
  watchSession((session) => {
    byId("who").textContent = session ? `${session.user.name} on ${session.cluster}` : "";
    byId("sign-out").hidden = !session;
    if (session) showPage();
    else askToSignIn(problem);
    problem = undefined;
  });
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith(SIGN_IN)) start();
  else if (shownPath === currentAddress().path) dispatchEvent(new Event("choice"));
  else if (shownPath !== undefined) showPage();
});
byId("sign-out").onclick = () => signOut().catch((error) => warn(signOut, errorText(error)));
byId("theme").onclick = switchTheme;
initTheme();
initShortcuts();
start();
