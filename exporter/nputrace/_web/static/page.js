// Keep the page current, and let the arrow keys move in the grid and charts. It works without this, too.
const REFRESH_MS = 10_000;
const FOCUSABLE = "a[href], summary, button, [tabindex]";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const main = document.querySelector("main");
const all = (selector) => [...main.querySelectorAll(selector)];
let shown = main.innerHTML;

// Whoever is typing, choosing or selecting text must not have it taken away.
function isInUse() {
  const isEdited = (field) =>
    field.options ? !field.selectedOptions[0]?.defaultSelected : field.value !== field.defaultValue;
  return (
    document.activeElement.matches("input, select") ||
    [...main.querySelectorAll("input, select")].some(isEdited) ||
    !getSelection().isCollapsed
  );
}

function sayIfPaused() {
  document.getElementById("paused").hidden = !isInUse();
}

function replaceContent(fresh) {
  const focused = all(FOCUSABLE).indexOf(document.activeElement);
  const nameOf = (details, n) => details.id || n;
  const opened = all("details").map((details, n) => details.open && nameOf(details, n));
  const scrolled = all(".scroll").map((region) => [region.scrollLeft, region.scrollTop]);
  shown = fresh.innerHTML;
  main.replaceChildren(...fresh.childNodes);
  all("details").forEach((details, n) => (details.open = opened.includes(nameOf(details, n))));
  all(".scroll").forEach((region, n) => region.scrollTo(...(scrolled[n] ?? [0, 0])));
  all(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  keepOneTabStop();
}

async function refresh() {
  if (document.hidden) return;
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main");
    offline.hidden = true;
    if (isInUse()) return;
    if (fresh.innerHTML !== shown) replaceContent(fresh);
    document.title = page.title;
    document.querySelector("footer").replaceWith(page.querySelector("footer"));
  } catch {
    offline.hidden = false;
  }
}

// Tab passes over the grid or a chart in one step, however many cells or marks it has.
function keepOneTabStop() {
  for (const group of all(".grid, .marks")) {
    const items = [...group.querySelectorAll("a, .mark")];
    const stop = items.includes(document.activeElement) ? document.activeElement : items[0];
    for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  }
}

// Left and right go through a chart's marks in order. Up and down go to the nearest in another row.
function moveInChart(event) {
  if (!event.target.matches(".mark") || !MOVES[event.key] || event.altKey) return;
  event.preventDefault();
  const [down, right] = MOVES[event.key];
  const marks = [...event.target.closest(".marks").querySelectorAll(".mark")];
  const placeOf = (mark) => mark.querySelector(".fill, .dot").getBoundingClientRect();
  const from = placeOf(event.target);
  const rise = (mark) => (placeOf(mark).top - from.top) * down;
  const gap = (mark) => Math.max(placeOf(mark).left - from.left, from.left + 1 - placeOf(mark).right);
  const target = right
    ? marks[marks.indexOf(event.target) + right]
    : marks.filter((mark) => rise(mark) > 0).sort((a, b) => rise(a) - rise(b) || gap(a) - gap(b))[0];
  target?.focus();
  keepOneTabStop();
}

function moveInGrid(event) {
  const from = event.target.closest(".grid td");
  if (!from || !MOVES[event.key] || event.altKey) return;
  event.preventDefault();
  const [down, right] = MOVES[event.key];
  const sibling = event.target[down + right > 0 ? "nextElementSibling" : "previousElementSibling"];
  const { rows } = from.closest("table");
  let [target, cell] = [sibling, from];
  while (!target && cell) {
    cell = rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
    target = cell?.querySelector("a");
  }
  target?.focus();
  keepOneTabStop();
}

keepOneTabStop();
main.addEventListener("keydown", moveInGrid);
main.addEventListener("keydown", moveInChart);
for (const type of ["selectionchange", "input", "focusin", "focusout"]) {
  document.addEventListener(type, sayIfPaused);
}
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);
