// Keep the page current, and let the arrow keys move in the grid. It works without this, too.
const REFRESH_MS = 10_000;
const FOCUSABLE = "a[href], summary, button, [tabindex]";
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const main = document.querySelector("main");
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

function replaceContent(fresh) {
  const all = (selector) => [...main.querySelectorAll(selector)];
  const focused = all(FOCUSABLE).indexOf(document.activeElement);
  const opened = all("details[open]").map((details) => details.id);
  const scrolled = all(".scroll").map((region) => [region.scrollLeft, region.scrollTop]);
  shown = fresh.innerHTML;
  main.replaceChildren(...fresh.childNodes);
  for (const details of all("details")) details.open = opened.includes(details.id);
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
    if (fresh.innerHTML !== shown && !isInUse()) replaceContent(fresh);
    document.title = page.title;
    document.querySelector("footer").replaceWith(page.querySelector("footer"));
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

// Tab passes over the grid in one step, however many cells it has.
function keepOneTabStop() {
  const cells = [...main.querySelectorAll(".grid a")];
  const stop = cells.includes(document.activeElement) ? document.activeElement : cells[0];
  for (const cell of cells) cell.tabIndex = cell === stop ? 0 : -1;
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
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);
