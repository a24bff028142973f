// Every page works without this script. It adds live updates, confirmation in a dialog
// and the search shortcut.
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

async function refresh() {
  let problem = "";
  try {
    const { ok, page } = await load(location.href);
    const fresh = page.getElementById("main");
    if (fresh && (ok || document.getElementById("problem"))) morph(main, fresh);
    else problem = page.getElementById("problem")?.textContent ?? "The server sent another page. Reload to see it.";
  } catch {
    problem = "The dashboard's server cannot be reached.";
  }
  const text = problem && `These figures are out of date. ${problem}`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !problem;
  document.body.classList.toggle("stale", !stale.hidden);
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

async function askToConfirm(link) {
  link.setAttribute("aria-busy", "true");
  const prompt = await load(link.href).then(({ page }) => page.getElementById("prompt"), () => null);
  link.removeAttribute("aria-busy");
  if (!prompt) return location.assign(link.href);
  dialog.replaceChildren(prompt);
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const link = event.target.closest("a[data-confirm]");
  if (link) {
    event.preventDefault();
    if (!link.hasAttribute("aria-busy")) askToConfirm(link);
  } else if (event.target === dialog || (dialog.open && event.target.closest("[data-cancel]"))) {
    event.preventDefault();
    dialog.close();
  }
});

document.addEventListener("submit", (event) => {
  if (event.target.method === "post" && event.submitter) event.submitter.disabled = true;
});

// Going back must not bring back an answered question.
addEventListener("pagehide", () => dialog.close());

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !dialog.open && !event.target.closest("input")) {
    event.preventDefault();
    document.getElementById("find").focus();
  }
});

// A reload must not report the same action again.
if (document.getElementById("notice")) {
  const url = new URL(document.URL);
  url.searchParams.delete("done");
  url.searchParams.delete("changed");
  history.replaceState(null, "", url.pathname + url.search);
}

if (main.dataset.refresh) keepFresh();
