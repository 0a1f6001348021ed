// Chooses the page from the address, and keeps it up to date.
//
// A page is `{asks, draw}`: the routes that it needs, by name, and what it makes of their answers.
// Both are given its place, `{name, query}`. All of a page's state is in its address.

import { catalog } from "./catalog.js";
import { chat, chats } from "./chats.js";
import { h, morph } from "./dom.js";
import { when } from "./format.js";
import { overview } from "./overview.js";
import { badge, command, heading, here, tone } from "./parts.js";
import { commission, commissions, providers } from "./providers.js";
import { incidents, live } from "./records.js";
import { SignedOut, ask, follow, light, signIn } from "./service.js";
import { tree } from "./tree.js";
import { run, workflows } from "./workflows.js";

// For each first segment of a path: its tab, its page, and its page when a name follows.
const PAGES = {
  "": ["/", overview],
  tree: ["/tree", tree],
  infrastructure: ["/tree", tree],
  workflows: ["/workflows", workflows, run],
  sessions: ["/sessions", chats, chat],
  providers: ["/providers", providers],
  runs: ["/providers", commissions, commission],
  live: ["/live", live],
  incidents: ["/incidents", incidents],
  catalog: ["/catalog", catalog],
};
const LIGHTS = { green: "all well", amber: "needs attention", red: "down" };
const POLL_MS = 3000; // Memory, output and calls change with no event.
const OUTPUT_POLL_MS = 1000;
const BEAT_MS = 250; // Tabs ask on the same beats, so that the service answers them all at once.
const CALM_BEAT_MS = 750; // For a page that events seldom change
const SETTLE_MS = 500;

const [main, lamp, connection] = ["main", "light", "connection"].map((id) => document.getElementById(id));
let drawn = { address: null, answers: [] };
let pollMs = OUTPUT_POLL_MS;
let beatMs = BEAT_MS;
let settling = null;
let heardAt = null;
let asking = false;
let stale = false;
let timer = null;
let signedOut = false;

async function refresh() {
  const address = location.pathname + location.search;
  const [, first, ...rest] = location.pathname.split("/");
  const place = { name: rest.filter(Boolean).join("/"), query: Object.fromEntries(new URLSearchParams(location.search)) };
  const [tab, list, one = list] = PAGES[first];
  const page = place.name ? one : list;
  const routes = Object.entries(page.asks(place)).filter(([, route]) => route);
  let answers;
  try {
    answers = await Promise.all(routes.map(([, route]) => ask(route)));
  } catch (error) {
    return error instanceof SignedOut ? showSignIn() : showLost();
  }
  if (address !== location.pathname + location.search) return;
  const named = Object.fromEntries(routes.map(([name], index) => [name, answers[index]]));
  showConnected(tab);
  beatMs = page.calm ? CALM_BEAT_MS : BEAT_MS;
  pollMs = named.log ? OUTPUT_POLL_MS : POLL_MS;
  if (address === drawn.address && answers.every((answer, index) => answer === drawn.answers[index])) return;
  const fresh = h("main", page.draw(named, place));
  if (drawn.address?.split("?")[0] === location.pathname) morph(main, fresh);
  else {
    main.replaceChildren(...fresh.childNodes);
    if (drawn.address) main.focus({ preventScroll: true });
  }
  if (address !== drawn.address) main.querySelector("[data-chosen]")?.scrollIntoView({ block: "nearest" });
  drawn = { address, answers };
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · Atenea`;
}

/** One round at a time. Whatever changes during a round brings another. */
async function update() {
  clearTimeout(timer);
  timer = null;
  if (asking) return void (stale = true);
  asking = true;
  stale = false;
  try {
    await refresh();
  } finally {
    asking = false;
    if (stale) soon();
  }
}

function soon() {
  if (!document.hidden) timer ??= setTimeout(update, beatMs - (Date.now() % beatMs));
}

/** An event may come before its record is written, so the last of a burst is looked at twice. */
function hear() {
  soon();
  clearTimeout(settling);
  settling = setTimeout(soon, SETTLE_MS);
}

function poll() {
  setTimeout(poll, pollMs - ((Date.now() + BEAT_MS / 2) % pollMs));
  soon();
}

function showConnected(tab) {
  heardAt = Date.now();
  signedOut = false;
  document.body.className = "";
  connection.replaceChildren();
  morph(lamp, h("span", light && h("a", { href: "/" }, badge(LIGHTS[light], tone(light)))));
  for (const each of document.querySelectorAll("nav a")) each.ariaCurrent = each.pathname === tab ? "page" : null;
}

function showLost() {
  document.body.className = "lost";
  const age = heardAt ? `This is how things stood at ${when(heardAt)}. ` : "";
  morph(lamp, h("span", badge("offline", "bad")));
  morph(connection, h("div", h("p", h("strong", "Connection lost. "), age, "Trying again; check with ", command("atenea status"))));
}

function showSignIn() {
  if (signedOut) return;
  signedOut = true;
  drawn = { address: null, answers: [] };
  document.body.className = "";
  connection.replaceChildren();
  lamp.replaceChildren();
  const remote = location.protocol === "https:" && !location.hostname.endsWith(".ts.net");
  main.replaceChildren(
    h(
      "form.sign-in",
      heading("Sign in"),
      remote ? h("p", "Paste the token from the file that ", h("code", "lan_token_file"), " names.") : h("p", "Open the link that ", command("atenea dashboard"), " prints, or paste its token."),
      h("label", "Token", h("input", { type: "password", name: "token", required: "", autocomplete: "current-password" })),
      h("button", "Sign in"),
      h("p.problem", { role: "alert" }),
    ),
  );
  main.querySelector("input").focus();
}

function go(address) {
  if (new URL(address, location).pathname !== location.pathname) scrollTo(0, 0);
  history.pushState(null, "", address);
  update();
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("/") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
});

document.addEventListener("input", ({ target }) => {
  if (target.name !== "q") return;
  history.replaceState(null, "", here({ q: target.value, cursor: "", step: "" }));
  update();
});

document.addEventListener("keydown", (event) => {
  const field = main.querySelector(".filter");
  if (event.key !== "/" || !field || event.target.matches("input")) return;
  event.preventDefault();
  field.focus();
});

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const refusal = await signIn(event.target.token.value).catch(() => "the service does not answer");
  if (refusal) event.target.querySelector(".problem").textContent = refusal;
  else update();
});

addEventListener("popstate", update);
document.addEventListener("visibilitychange", soon);
follow(hear);
poll();
update();
