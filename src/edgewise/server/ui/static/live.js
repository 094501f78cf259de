// Every page works without this script. It adds live updates, local times, the details panel and arrow keys.
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const panel = $("#panel");
const folded = new Set();
let selected = panel?.dataset.shows ?? "";
let version = "";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

function localTimes(root) {
  for (const time of $$("time", root)) {
    const date = new Date(time.dateTime);
    const seconds = (date - Date.now()) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.title = date.toLocaleString();
    if (Math.abs(seconds) > 7 * 86400) time.textContent = date.toLocaleDateString("en", { dateStyle: "medium" });
    else if (unit) time.textContent = relative.format(Math.trunc(seconds / size), unit);
    else time.textContent = seconds > 5 ? "within a minute" : "just now";
  }
}

// Changes only what differs, so that focus, selected text, open details and half-filled forms stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "data-current" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const same = child.id ? byId.get(child.id) : next && !next.id && next.nodeName === child.nodeName && next;
    // Moving an element would take its focus away, so what stands before it is removed instead.
    while (same && next !== same && next && !next.id) [next] = [next.nextSibling, next.remove()];
    if (same && same === next) next = next.nextSibling;
    else old.insertBefore(same || child, next);
    if (same) morph(same, child);
  }
  while (next) [next] = [next.nextSibling, next.remove()];
}

// What only this window knows: the chosen step, the open question, and the folded scopes.
function decorate(root = document) {
  const current = panel ? `s${selected}` : $("#queue")?.dataset.current;
  if (current === undefined) return;
  let hideBelow = Infinity;
  for (const row of $$("[data-row]", root)) {
    if (row.id === current) row.setAttribute("aria-current", "true");
    else row.removeAttribute("aria-current");
    if (!panel) continue;
    const depth = Number(row.dataset.depth);
    row.toggleAttribute("hidden", depth > hideBelow);
    if (!row.hidden) hideBelow = folded.has(row.id) ? depth : Infinity;
    row.classList.toggle("folded", folded.has(row.id));
  }
}

async function load(address, headers = {}) {
  // Against the origin, because fetch refuses an address that has inherited a password.
  const response = await fetch(new URL(address, location.origin), { headers });
  if (!response.ok) throw new Error(response.statusText);
  if (response.status === 204) return [null, response];
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localTimes(page);
  return [page, response];
}

function withStep(address, step) {
  const url = new URL(address, location.origin);
  if (step !== "") url.searchParams.set("step", step);
  return url;
}

async function follow() {
  const started = performance.now();
  if (!document.hidden) {
    try {
      const step = selected;
      const [page, response] = await load(withStep(document.body.dataset.follow, step), { "X-Seen": version });
      if (page) {
        version = response.headers.get("X-Version") ?? "";
        decorate(page);
        for (const region of $$("[data-live]")) {
          const fresh = page.getElementById(region.id);
          if (fresh && region.isConnected && !(region === panel && step !== selected)) morph(region, fresh);
        }
      } else localTimes(document);
      $("#offline").hidden = true;
    } catch {
      $("#offline").hidden = false;
    }
  }
  setTimeout(follow, Math.min(Math.max(1000, 4 * (performance.now() - started)), 10000));
}

async function select(step) {
  selected = step;
  decorate();
  const url = withStep(document.body.dataset.follow, step);
  history.replaceState(null, "", url.search || url.pathname);
  url.searchParams.set("view", "panel");
  const [page] = await load(url).catch(() => []);
  if (step !== selected) return;
  if (!page) return location.reload();
  panel.replaceChildren(...page.getElementById("panel").childNodes);
  panel.dataset.shows = step;
  panel.scrollTop = 0;
}

function fold(row, shut) {
  if (!$(".fold", row)) return;
  folded[shut ? "add" : "delete"](row.id);
  decorate();
}

document.addEventListener("click", (event) => {
  if (event.metaKey || event.ctrlKey || event.shiftKey || !panel) return;
  if (event.target.closest(".close")) return document.body.classList.remove("sheet");
  const link = event.target.closest("[data-step], .step[data-row]");
  if (!link) return;
  event.preventDefault();
  if (event.target.closest(".fold") || link.dataset.step === undefined) return fold(link, !folded.has(link.id));
  document.body.classList.add("sheet");
  select(link.dataset.step);
  $(`#s${selected}`)?.scrollIntoView({ block: "nearest" });
});

document.addEventListener("keydown", (event) => {
  if (event.metaKey || event.ctrlKey || event.altKey || event.target.closest("input, textarea, select")) return;
  if (event.key === "Escape") return document.body.classList.remove("sheet");
  const here = event.target.closest("[data-row]");
  const by = { j: 1, k: -1, ...(here && { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity }) }[event.key];
  if (by) {
    const rows = $$("[data-row]:not([hidden])");
    const at = rows.indexOf(here ?? $("[data-row][aria-current]"));
    const row = rows[Math.max(0, Math.min(rows.length - 1, at + by))];
    row?.focus();
    if (row?.dataset.step !== undefined) select(row.dataset.step);
    event.preventDefault();
  } else if (here && ["ArrowLeft", "ArrowRight"].includes(event.key)) fold(here, event.key === "ArrowLeft");
});

// With a pointer, a filter applies at once. With the keyboard it waits for the button, since every arrow is a change.
const filters = $("[data-filters]");
let byPointer = false;
filters?.addEventListener("pointerdown", () => (byPointer = true));
filters?.addEventListener("keydown", () => (byPointer = false));
filters?.addEventListener("change", () => byPointer && filters.requestSubmit());

// An answer applies once, so a second press could only replace the result with an error.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => $$("form").forEach((form) => (form.ariaBusy = null)));

localTimes(document);
document.body.classList.toggle("sheet", selected !== "");
const opened = selected !== "" && $(`#s${selected}`);
if (opened && opened.getBoundingClientRect().bottom > innerHeight) opened.scrollIntoView({ block: "center" });
if (document.body.dataset.follow) setTimeout(follow, 500);
