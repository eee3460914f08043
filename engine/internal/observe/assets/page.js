// Draws the process's status. Everything in it may come from the cluster, so it only ever becomes a
// text node, and names are keys of a Map, never of an object or part of a selector.
"use strict";

const refreshMillis = 2000;
const timeoutMillis = 10000;
const maxProgress = 20;
const tones = new Map([
  ["Synced", "good"], ["Syncing", "busy"], ["WaitingForKind", "warn"],
  ["Degraded", "warn"], ["Forbidden", "bad"], ["Failed", "bad"],
  ["Loaded", "good"], ["Loading", "busy"], ["Outdated", "warn"], ["Refused", "bad"],
]);

const byId = (id) => document.getElementById(id);

// Each route is a watch's card, its owner's and one handler's. It also knows the card of the watch's source.
let routes = [];
let drawn = "";

function element(tag, className, ...children) {
  const e = document.createElement(tag);
  e.className = className;
  e.append(...children.filter(Boolean));
  return e;
}

const span = (className, text) => element("span", className, text);
const row = (...children) => element("div", "row", ...children);
const badge = (text) => span("badge", text);
const note = (tone, text) => element("p", `note ${tone}`, text);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; n >= 1024 && unit < units.length - 1; unit++) n /= 1024;
  return `${Number(n.toFixed(1))} ${units[unit]}`;
}

function card(tone, ...children) {
  const e = element("li", `card ${tone}`, ...children);
  e.tabIndex = 0;
  for (const type of ["mouseenter", "focus"]) e.addEventListener(type, () => drawEdges(e));
  for (const type of ["mouseleave", "blur"]) e.addEventListener(type, () => drawEdges());
  return e;
}

function budget(watch) {
  const meter = element("meter", "");
  Object.assign(meter, { max: watch.maxBytes, high: watch.maxBytes * 0.8, optimum: 0, value: watch.bytes });
  meter.ariaLabel = "Cache bytes against the budget";
  return meter;
}

function drawProblems(problems) {
  byId("problems").hidden = problems.length === 0;
  byId("problems").replaceChildren(...problems.map(({ headline, detail }) =>
    element("li", "", span("name", detail ? `${headline}: ` : headline), detail && span("", detail))));
}

// Draws the sources, unless there is only one, and returns the card of each watch's source.
function drawSources(sources) {
  const cards = sources.map((source) => card(tones.get(source.state) ?? "plain", row(span("name", source.name), badge(source.state))));
  byId("specs").hidden = sources.length < 2;
  byId("sources").replaceChildren(...cards);
  return new Map(sources.flatMap((source, i) => (source.watches ?? []).map((name) => [name, cards[i]])));
}

function watchTone(watch) {
  if (watch.state === "WaitingForKind" && !watch.troubled) return "plain";
  return watch.state === "Synced" && watch.troubled ? "warn" : tones.get(watch.state) ?? "plain";
}

const holdings = (watch) => `${count(watch.objects, "object")} · ${bytes(watch.bytes)}${watch.maxBytes ? ` of ${bytes(watch.maxBytes)}` : ""}`;

function watchCard(watch) {
  const backfilling = watch.backfill && watch.backfill !== "Done" && watch.state !== "WaitingForKind";
  const kind = Object.assign(span("detail", watch.kind), { title: watch.apiVersion });
  return card(watchTone(watch),
    row(span("name", watch.name), badge(watch.state)),
    row(kind, span("figure", holdings(watch))),
    watch.maxBytes && budget(watch),
    backfilling && note(watch.backfillError ? "warn" : "busy", `Backfill: ${watch.backfill}`),
    !watch.handlers?.length && note("plain", "Only fills a cache"));
}

// The watches of one kind that a handler has started.
function ownWatchesRow(watches) {
  const kind = Object.assign(span("detail", watches.kind + (watches.watches > 1 ? ` · ${count(watches.watches, "watch", "watches")}` : "")), { title: watches.apiVersion });
  return element("div", `row ${watchTone(watches)}`, kind, watches.state === "Synced" ? span("figure", holdings(watches)) : badge(watches.state));
}

// The kind whose keys a watch queues, as Kind.group: its owner's, or else its own.
function subject(watch) {
  if (watch.owner) return watch.owner;
  const slash = watch.apiVersion.indexOf("/");
  return slash < 0 ? watch.kind : `${watch.kind}.${watch.apiVersion.slice(0, slash)}`;
}

function ownerCard(name) {
  const [kind, ...group] = name.split(".");
  return card("plain", element("p", "name", kind), element("p", "detail", group.join(".") || "core"));
}

function handlerState(handler, leading) {
  if (handler.heldBy?.length || handler.heldNamespaces?.length) return ["warn", "Held"];
  if (handler.stalled) return ["bad", "Stalled"];
  if (handler.failing) return ["bad", "Failing"];
  if (handler.looping?.length) return ["bad", "Looping"];
  if (handler.undoneWrites?.length) return ["bad", "Undone"];
  if (handler.heldDeletions) return ["warn", "Unconfirmed"];
  if (!leading) return ["plain", "Standby"];
  return handler.running || handler.queueDepth ? ["busy", "Working"] : ["good", "Idle"];
}

function timeLeft(seconds) {
  const minutes = Math.ceil(seconds / 60);
  return minutes < 60 ? `${minutes} min left` : `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
}

function progressRow({ object, percent, remainingSeconds }) {
  const figures = [percent !== undefined && `${percent}%`, remainingSeconds !== undefined && timeLeft(remainingSeconds)];
  const meter = Object.assign(element("meter", ""), { max: 100, value: percent ?? 0, ariaLabel: "Progress" });
  return element("div", "", row(span("detail", object), span("figure", figures.filter(Boolean).join(" · "))), percent !== undefined && meter);
}

function handlerCard(handler, leading, ownWatches) {
  const [tone, state] = handlerState(handler, leading);
  const progress = handler.progress ?? [];
  return card(tone,
    row(span("name", handler.name),
      handler.type !== handler.name && span("detail", handler.type),
      span("figure", `${handler.queueDepth.toLocaleString("en")} queued · ${handler.running} running`),
      badge(state)),
    ...ownWatches.map(ownWatchesRow),
    ...progress.slice(0, maxProgress).map(progressRow),
    progress.length > maxProgress && note("plain", `and ${progress.length - maxProgress} more`));
}

// Routes through the card that is pointed at are drawn last and lit.
function drawEdges(pointed) {
  const svg = byId("edges");
  const origin = svg.getBoundingClientRect();
  const edges = new Map();
  for (const route of routes) {
    const lit = Boolean(pointed) && [route.source, ...route.cards].includes(pointed);
    const boxes = route.cards.map((c) => c.getBoundingClientRect());
    for (let i = 1; i < boxes.length; i++) {
      const [from, to] = [boxes[i - 1], boxes[i]];
      const [x1, y1] = [from.right - origin.left, from.top + from.height / 2 - origin.top];
      const [x2, y2] = [to.left - origin.left, to.top + to.height / 2 - origin.top];
      const curve = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
      if (lit) edges.delete(curve);
      if (!edges.has(curve)) edges.set(curve, lit ? "lit" : i === 1 && route.broken ? "broken" : "");
    }
  }
  svg.replaceChildren(...[...edges].map(([curve, className]) => {
    const path = document.createElementNS(svg.namespaceURI, "path");
    path.setAttribute("d", curve);
    path.setAttribute("class", className);
    return path;
  }));
}

function banner(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

function drawHeader(status) {
  byId("role").replaceChildren(status.leading ? span("badge good", "Leading") : span("badge plain", "Standby"));
  if (status.shard) byId("role").append(span("badge plain", `Shard ${status.shard}`));
  const problems = status.problems.length;
  byId("role").append(problems ? span("badge bad", count(problems, "problem")) : span("badge good", "No problems"));
  const watches = status.watches ?? [];
  const synced = watches.filter((w) => w.state === "Synced").length;
  byId("totals").textContent = `${synced} of ${count(watches.length, "watch", "watches")} synced`;
}

function draw(status) {
  drawHeader(status);
  drawProblems(status.problems);
  const sources = drawSources(status.sources ?? []);
  const handlers = new Map((status.handlers ?? []).map((h) =>
    [h.name, handlerCard(h, status.leading, status.rows.filter((r) => r.startedBy === h.name))]));
  const owners = new Map();
  const watches = [];
  routes = [];
  // Watches of one owner stand together, and handlers follow their watches, so that few edges cross.
  for (const [name, group] of Map.groupBy(status.rows.filter((r) => !r.startedBy), subject)) {
    for (const watch of group) {
      const from = watchCard(watch);
      watches.push(from);
      for (const handler of watch.handlers ?? []) {
        if (!owners.has(name)) owners.set(name, ownerCard(name));
        const cards = [from, owners.get(name), handlers.get(handler)].filter(Boolean);
        routes.push({ cards, source: sources.get(watch.name), broken: watch.state !== "Synced" && watch.state !== "Degraded" });
      }
    }
  }
  byId("watches").replaceChildren(...watches);
  byId("owners").replaceChildren(...owners.values());
  byId("handlers").replaceChildren(...new Set([...routes.flatMap((route) => route.cards.slice(2)), ...handlers.values()]));
}

async function refresh() {
  try {
    const response = await fetch("summary", { cache: "no-store", signal: AbortSignal.timeout(timeoutMillis) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const text = await response.text();
    // Drawing only on a change keeps the reader's selection and focus.
    if (text !== drawn) draw(JSON.parse(text));
    drawn = text;
    banner("offline", "");
  } catch (error) {
    banner("offline", `The process does not answer (${error.message}). This is the last state seen.`);
  }
  byId("graph").classList.toggle("stale", !byId("offline").hidden);
  drawEdges(document.querySelector(".card:hover, .card:focus"));
  setTimeout(refresh, refreshMillis);
}

addEventListener("resize", () => drawEdges());
refresh();
