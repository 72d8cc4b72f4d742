"use strict";

// The data comes from page_data.py. It reaches the page only as text nodes, never as markup.

const ROW_PX = 24;
const LANE_PX = 12;
const LANES_MAX = 8;
// Browsers cap an element's height at some 17 million pixels; longer lists scroll to scale.
const HEIGHT_MAX_PX = 8_000_000;

const byId = (id) => document.getElementById(id);
const runs = JSON.parse(byId("data").textContent);
const list = byId("calls");

// `points` are the crash points that pass the filters. Point k lies just before call k.
const view = { run: null, order: 0, timeline: null, points: [], point: 1, finding: null };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function sectionList(sections) {
  const terms = sections.flatMap(([label, lines]) => [
    element("dt", "", label),
    element("dd", "", ...lines.map(([style, text]) => element("div", style, text || " "))),
  ]);
  return element("dl", "", ...terms);
}

function fillSelect(select, labels) {
  select.replaceChildren();
  labels.forEach((label, index) => select.add(new Option(label, index)));
}

/** The first index whose item satisfies `reached`, which must stay true from there on. */
function firstIndex(items, reached) {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (reached(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

function inRanges(ranges, point) {
  const range = ranges[firstIndex(ranges, ([, last]) => last >= point)];
  return range !== undefined && range[0] <= point;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const endPoint = () => view.timeline.calls.length + 1;
const rowOf = (point) => firstIndex(view.points, (other) => other >= point);
const failingWindows = () => Object.values(view.timeline.failing).flat();

function faultsAt(point) {
  const { failing } = view.timeline;
  return Object.keys(failing).filter((fault) => inRanges(failing[fault], point));
}

// Runs and findings

function showRun(index) {
  const run = (view.run = runs[index]);
  byId("verdict").textContent = byId("verdict").dataset.verdict = run.verdict;
  byId("headline").textContent = run.headline;
  byId("operation").textContent = run.operation;
  byId("about").replaceChildren(sectionList(run.sections));
  showTable(run.table);
  const hasTimeline = run.timelines.length > 0;
  byId("timeline").hidden = !hasTimeline;
  byId("detail").hidden = !hasTimeline && !run.findings.length;
  document.querySelector("main").classList.toggle("no-timeline", !hasTimeline);
  fillSelect(byId("order"), run.timelines.map(({ name }, order) => name ?? `Order ${order + 1}`));
  byId("order").hidden = run.timelines.length < 2;
  view.timeline = null;
  if (hasTimeline) showOrder(0);
  if (run.findings.length) showFinding(run.findings[0]);
}

function showTable({ header, rows }) {
  const heads = header.map((text) => element("th", "", text));
  document.querySelector("#findings thead").replaceChildren(element("tr", "", ...heads));
  const made = rows.map((cells, cause) => {
    // The button is for the keyboard. Its click rises to the row.
    const content = (text, at) => (header[at] === "What broke" ? element("button", "", text) : text);
    const row = element("tr", "", ...cells.map((text, at) => element("td", "", content(text, at))));
    [...row.cells].forEach((cell, at) => (cell.dataset.column = header[at]));
    row.addEventListener("click", () => showFinding(findingsOf(cause)[0]));
    return row;
  });
  document.querySelector("#findings tbody").replaceChildren(...made);
  byId("findings").hidden = rows.length < 2 && !header.includes("Gate");
}

/** One for each fault under which the cause shows, the worst first. */
const findingsOf = (cause) => view.run.findings.filter((finding) => finding.cause === cause);

function findingButton(finding, label) {
  const button = element("button", "", label);
  button.setAttribute("aria-current", finding === view.finding);
  button.addEventListener("click", () => showFinding(finding));
  return button;
}

function showFinding(finding) {
  if (!view.run.timelines[finding.order]) {
    view.finding = finding;
    showDetail(findingDetail(finding));
    return;
  }
  if (finding.order !== view.order) showOrder(finding.order);
  goTo(finding.point, finding);
}

// The timeline

function showOrder(order) {
  view.order = byId("order").selectedIndex = order;
  view.timeline = view.run.timelines[order];
  for (const ranges of [...Object.values(view.timeline.failing), view.timeline.unjudged]) {
    ranges.sort((one, other) => one[0] - other[0]);
  }
  fillSelect(byId("lane"), ["All processes", ...view.timeline.lanes.map(laneName)]);
  byId("filter").value = "";
  applyFilters();
  select(1);
}

function laneName({ pid, tid, program }) {
  return `pid ${pid}${tid && tid !== pid ? `, thread ${tid}` : ""}: ${program}`;
}

function applyFilters() {
  const { calls, texts } = view.timeline;
  const lane = byId("lane").selectedIndex - 1;
  const wanted = byId("filter").value.toLowerCase();
  const matches = texts.map((text) => text.toLowerCase().includes(wanted));
  view.points = [];
  calls.forEach(([callLane, op, paths, note], index) => {
    const found = matches[op] || matches[paths] || matches[note];
    if (found && (lane < 0 || lane === callLane)) view.points.push(index + 1);
  });
  const [shown, all] = [view.points.length, calls.length].map((n) => n.toLocaleString("en"));
  byId("count").textContent = `${shown} of ${all} calls.`;
  if (lane < 0 && !wanted) view.points.push(endPoint());
  byId("rows").style.height = `${Math.min(view.points.length * ROW_PX, HEIGHT_MAX_PX)}px`;
}

/** How many pixels of rows one pixel of scrolling passes. */
function scrollScale() {
  const full = view.points.length * ROW_PX;
  return full > HEIGHT_MAX_PX ? (full - list.clientHeight) / (HEIGHT_MAX_PX - list.clientHeight) : 1;
}

function drawRows() {
  if (!view.timeline) return;
  const top = list.scrollTop * scrollScale();
  const first = Math.floor(top / ROW_PX);
  const last = Math.min(view.points.length, Math.ceil((top + list.clientHeight) / ROW_PX));
  const rows = [];
  for (let index = first; index < last; index++) {
    const row = callRow(view.points[index]);
    row.style.top = `${list.scrollTop + index * ROW_PX - top}px`;
    row.style.height = `${ROW_PX}px`;
    row.setAttribute("aria-posinset", index + 1);
    row.setAttribute("aria-setsize", view.points.length);
    rows.push(row);
  }
  byId("rows").replaceChildren(...rows);
  if (byId(`point-${view.point}`)) list.setAttribute("aria-activedescendant", `point-${view.point}`);
  else list.removeAttribute("aria-activedescendant");
  drawOverview();
}

function callRow(point) {
  const { calls, texts, lanes, unjudged } = view.timeline;
  const [lane, ...indexes] = calls[point - 1] ?? [];
  const [op, paths, note] = lane === undefined ? ["(end)", "", ""] : indexes.map((i) => texts[i]);
  const number = element("span", "number", String(point));
  number.style.width = `${String(endPoint()).length + 1}ch`;
  const state = faultsAt(point).length ? "fails" : inRanges(unjudged, point) ? "unjudged" : "";
  const row = element("div", `row ${state}`, number, laneMarker(lane), element("span", "op", op));
  row.append(element("span", "paths", paths), element("span", "note", note && `(${note})`));
  row.id = `point-${point}`;
  row.dataset.point = point;
  row.title = lane === undefined ? "" : `${op} ${paths} ${note}\n${laneName(lanes[lane])}`;
  row.setAttribute("role", "option");
  row.setAttribute("aria-label", `${point} ${op} ${paths} ${note} ${state}`);
  row.setAttribute("aria-selected", point === view.point);
  return row;
}

/** A dot in the thread's own column. No hue is red, which means failure. */
function laneMarker(lane) {
  const marker = element("span", "lanes");
  marker.style.width = `${Math.min(view.timeline.lanes.length, LANES_MAX) * LANE_PX}px`;
  if (lane !== undefined) {
    const dot = element("span", "dot");
    dot.style.marginLeft = `${(lane % LANES_MAX) * LANE_PX + 1}px`;
    dot.style.background = `hsl(${140 + ((72 + lane * 67) % 170)} 65% 45%)`;
    marker.append(dot);
  }
  return marker;
}

function drawOverview() {
  const canvas = byId("overview");
  const width = (canvas.width = canvas.clientWidth);
  const context = canvas.getContext("2d");
  const paint = (colour, ranges) => {
    context.fillStyle = getComputedStyle(canvas).getPropertyValue(colour);
    for (const [first, last] of ranges) {
      const left = Math.min(((first - 1) / endPoint()) * width, width - 3);
      context.fillRect(left, 0, Math.max(3, ((last - first + 1) / endPoint()) * width), canvas.height);
    }
  };
  paint("--unsure", view.timeline.unjudged);
  paint("--bad", failingWindows());
  context.fillStyle = getComputedStyle(canvas).getPropertyValue("--ink");
  context.fillRect(((view.point - 0.5) / endPoint()) * width - 1, 0, 2, canvas.height);
}

function scrollToSelection(centred) {
  const scale = scrollScale();
  const top = rowOf(view.point) * ROW_PX;
  const room = list.clientHeight - ROW_PX;
  const wanted = centred ? top - room / 2 : clamp(list.scrollTop * scale, top - room, top);
  list.scrollTop = wanted / scale;
}

function select(point, { finding = null, centred = false } = {}) {
  view.point = point;
  // A timeline with a name is the run of one finding.
  const here = (other) => other.order === view.order && (other.point === point || view.timeline.name);
  view.finding = finding ?? view.run.findings.find(here) ?? null;
  scrollToSelection(centred);
  drawRows();
  showDetail(pointDetail());
}

/** Selects a point even if the filters hide it. */
function goTo(point, finding = null) {
  if (view.points[rowOf(point)] !== point) {
    byId("filter").value = "";
    byId("lane").selectedIndex = 0;
    applyFilters();
  }
  select(point, { finding, centred: true });
}

// The selected world

function showDetail(nodes) {
  byId("detail").replaceChildren(...nodes);
  byId("detail").scrollTop = 0;
  document.querySelectorAll("#findings tbody tr").forEach((row, cause) => {
    row.setAttribute("aria-current", cause === view.finding?.cause);
  });
}

function findingDetail(finding) {
  const all = findingsOf(finding.cause);
  const choices = all.flatMap((other) => [" ", findingButton(other, other.kind)]);
  return [
    element("h2", "fails", finding.headline),
    ...(all.length > 1 ? [element("p", "faults", "One cause, under", ...choices)] : []),
    sectionList(finding.sections),
  ];
}

function pointDetail() {
  const { point, finding, timeline } = view;
  const when = (place) => (point < endPoint() ? `${place} call ${point}` : "after the last call");
  const moment = when("at");
  const nodes = finding ? findingDetail(finding) : [];
  if (timeline.name) return nodes;
  const told = finding ? findingsOf(finding.cause).filter((other) => other.point === point) : [];
  const isUntold = (fault) => !told.some((other) => other.fault === fault);
  const worlds = timeline.worlds.filter((world) => world.point === point && isUntold(world.fault));
  for (const { fault, place, fails, sections } of worlds) {
    const title = `With ${fault} ${when(place)}, ${fails ? "something" : "nothing"} breaks`;
    nodes.push(element("h2", fails ? "fails" : "", title), sectionList(sections));
  }
  const isKept = (fault) => worlds.some((world) => world.fails && world.fault === fault);
  const unkept = faultsAt(point).filter((fault) => isUntold(fault) && !isKept(fault));
  const isUnjudged = inRanges(timeline.unjudged, point);
  const notes = [];
  if (unkept.length) {
    const also = nodes.length ? "also " : "";
    notes.push(`Something ${also}breaks with ${unkept.join(" or ")} ${moment}.`);
  }
  if (isUnjudged) notes.push(`A world ${moment} was not judged.`);
  if (!nodes.length) {
    if (!notes.length) notes.push(`No failure was found ${moment}.`);
    notes.push("The page keeps the files of some worlds only, and of none at this point.");
  }
  return [...nodes, ...notes.map((note) => element("p", "", note)), ...findingLinks()];
}

/** To each other cause whose window holds the selected point. */
function findingLinks() {
  const covers = (other) => other.order === view.order && inRanges([other.window], view.point);
  return view.run.table.rows.flatMap((_, cause) => {
    const finding = findingsOf(cause).find(covers);
    if (!finding || cause === view.finding?.cause) return [];
    const label = `${cause + 1}. ${finding.headline}`;
    return [element("p", "", "In the window of ", findingButton(finding, label))];
  });
}

// Input

function moveBy(rows) {
  if (!view.points.length) return;
  select(view.points[clamp(rowOf(view.point) + rows, 0, view.points.length - 1)]);
}

function moveToWindow(forwards) {
  const starts = failingWindows().map(([first]) => first);
  starts.sort((one, other) => (forwards ? one - other : other - one));
  const next = starts.find((start) => (forwards ? start > view.point : start < view.point));
  if (starts.length) goTo(next ?? starts[0]);
}

function refilter() {
  applyFilters();
  const nearest = view.points[Math.min(rowOf(view.point), view.points.length - 1)];
  if (nearest === undefined) drawRows();
  else select(nearest, { centred: true });
}

const pageRows = () => Math.max(1, Math.floor(list.clientHeight / ROW_PX) - 1);
const LIST_KEYS = {
  ArrowDown: () => moveBy(1),
  ArrowUp: () => moveBy(-1),
  PageDown: () => moveBy(pageRows()),
  PageUp: () => moveBy(-pageRows()),
  Home: () => moveBy(-Infinity),
  End: () => moveBy(Infinity),
};
const PAGE_KEYS = {
  n: () => moveToWindow(true),
  p: () => moveToWindow(false),
  "/": () => byId("filter").focus(),
};

document.addEventListener("keydown", (event) => {
  if (!view.timeline || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && event.target.matches("input")) list.focus();
    return;
  }
  const action = PAGE_KEYS[event.key] ?? (event.target === list ? LIST_KEYS[event.key] : undefined);
  if (action) {
    event.preventDefault();
    action();
  }
});
list.addEventListener("scroll", drawRows);
list.addEventListener("click", (event) => {
  const row = event.target.closest(".row");
  if (row) select(Number(row.dataset.point));
});
byId("overview").addEventListener("click", (event) => {
  const share = event.offsetX / event.target.clientWidth;
  goTo(clamp(Math.ceil(share * endPoint()), 1, endPoint()));
});
byId("jump").addEventListener("change", ({ target }) => {
  if (target.value) goTo(clamp(Math.round(target.valueAsNumber), 1, endPoint()));
});
byId("filter").addEventListener("input", refilter);
byId("lane").addEventListener("change", refilter);
byId("order").addEventListener("change", ({ target }) => showOrder(target.selectedIndex));
byId("run").addEventListener("change", ({ target }) => showRun(target.selectedIndex));
window.addEventListener("resize", drawRows);

if (runs.length) {
  const firstProblem = Math.max(0, runs.findIndex((run) => run.verdict !== "PASS"));
  fillSelect(byId("run"), runs.map((run) => `${run.verdict}: ${run.name}`));
  byId("run").selectedIndex = firstProblem;
  byId("run-choice").hidden = runs.length < 2;
  byId("page").hidden = false;
  showRun(firstProblem);
  if (view.timeline) list.focus({ preventScroll: true });
}
