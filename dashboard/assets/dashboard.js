// Every page works without this script. It adds live updates, confirmation in a dialog,
// a return to the same place after an action, and the search shortcut.
"use strict";

const main = document.getElementById("main");
const dialog = document.getElementById("dialog");
const stale = document.getElementById("stale");

async function load(address) {
  const url = new URL(address, location.href);
  url.username = url.password = ""; // fetch refuses an address with credentials
  const response = await fetch(url, { signal: AbortSignal.timeout(60_000) });
  return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

// morph makes a node equal to another while keeping every element it can, and with them
// the focus and the selection. An element with a data-key is only ever paired with its like.
function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }

  const identity = (child) => `${child.nodeName} ${child.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const child of [...node.childNodes].reverse()) {
    if (!spare.has(identity(child))) spare.set(identity(child), []);
    spare.get(identity(child)).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.pop();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();

  // Moving an element takes its focus away, so the others are arranged around that one.
  let next = null;
  for (const child of children.reverse()) {
    const placed = child.parentNode === node && child.nextSibling === next;
    if (!placed && !child.contains(document.activeElement)) node.insertBefore(child, next);
    next = child;
  }
}

function warn(problem) {
  const text = problem && `These figures are out of date. ${problem}`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !problem;
  document.body.classList.toggle("stale", !stale.hidden);
  if (problem) dropNotice();
}

// The server itself reports a frozen database, and sooner than this. The timer is for a server
// or a network that hangs. It gives up on nothing, since the answer may only be slow.
const patience = 5000;

async function refresh() {
  const slow = setTimeout(() => stale.hidden && warn("The dashboard's server, or its database, is not answering."), patience);
  let problem = "";
  try {
    const { ok, page } = await load(location.href);
    const fresh = page.getElementById("main");
    if (fresh?.dataset.refresh && (ok || document.getElementById("problem"))) morph(main, fresh);
    else problem = page.querySelector("#problem, #reason")?.textContent ?? "The server sent another page. Reload to see it.";
  } catch {
    problem = "The dashboard's server cannot be reached.";
  }
  clearTimeout(slow);
  warn(problem);
}

// A hidden tab looks only often enough to keep its chart whole.
async function keepFresh() {
  for (;;) {
    const interval = Number(main.dataset.refresh);
    await new Promise((resolve) => {
      setTimeout(resolve, document.hidden ? Math.max(interval, 30_000) : interval);
      document.onvisibilitychange = resolve;
    });
    await refresh();
  }
}

// The link that opened the dialog.
let asker = null;

async function askToConfirm(link) {
  dropNotice();
  link.setAttribute("aria-busy", "true");
  const prompt = await load(link.href).then(({ page }) => page.getElementById("prompt"), () => null);
  link.removeAttribute("aria-busy");
  if (!prompt) return location.assign(link.href);
  asker = link;
  dialog.replaceChildren(prompt);
  dialog.showModal();
}

// Once an answer has been sent, nothing can take it back, and nothing may seem to.
let answered = false;

function setAnswered(value) {
  answered = value;
  for (const button of document.querySelectorAll("#prompt button")) button.disabled = value;
  for (const link of document.querySelectorAll("[data-cancel]")) {
    link.ariaDisabled = value ? "true" : null;
  }
}

document.addEventListener("click", (event) => {
  const cancel = event.target.closest("[data-cancel]");
  if (answered && (cancel || event.target === dialog)) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const link = event.target.closest("a[data-confirm]");
  if (link) {
    event.preventDefault();
    if (!link.hasAttribute("aria-busy")) askToConfirm(link);
  } else if (event.target === dialog || (dialog.open && cancel)) {
    event.preventDefault();
    dialog.close();
  }
});

dialog.addEventListener("cancel", (event) => answered && event.preventDefault());

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  setAnswered(true);
  if (dialog.open) keepPlace();
});

// Going back must not bring back an answered question, or an old report.
addEventListener("pagehide", () => {
  setAnswered(false);
  dialog.close();
  dropNotice();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && answered) event.preventDefault();
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !dialog.open && !event.target.closest("input")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});

function dropNotice() {
  document.getElementById("notice")?.remove();
}

// An action ends in a new load of the page from which it began. These two carry the scrolling and
// the focus across. The row is found by its key, since the action may move it or change its buttons.
function keepPlace() {
  const row = asker.closest("[data-key]");
  const place = { page: location.pathname, scroll: scrollY, key: row?.dataset.key, top: row?.getBoundingClientRect().top };
  sessionStorage.setItem("outbox-place", JSON.stringify(place));
}

function restorePlace() {
  const place = JSON.parse(sessionStorage.getItem("outbox-place"));
  sessionStorage.removeItem("outbox-place");
  if (place?.page !== location.pathname) return;
  const row = [...main.querySelectorAll("[data-key]")].find((element) => element.dataset.key === place.key);
  scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - place.top : place.scroll);
  row?.querySelector("a[data-confirm]")?.focus({ preventScroll: true });
}

if (main.dataset.refresh) keepFresh();

const notice = document.getElementById("notice");
if (notice) {
  notice.onanimationend = notice.onclick = dropNotice;
  // A reload must not report the same action again.
  const url = new URL(document.URL);
  for (const name of ["done", "changed", "left", "at"]) url.searchParams.delete(name);
  history.replaceState(null, "", url.pathname + url.search);
}
restorePlace();
