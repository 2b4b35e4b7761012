// Renders the selected kernel: its metrics, findings and listing, and a cursor that links the listing to the source.
const MAX_DISPLAYED_FINDINGS = 4;
const NEUTRAL_METRICS = ["predicated loads", "loops"];
const detailState = { kernel: null, listing: null, cursor: -1 };
const lineList = new VirtualList(getElement("code"), 18, (lineIndex) => detailState.listing.renderLine(lineIndex, detailState.cursor));

const formatMetricValue = (value, metric) => (value === null ? "?" : metric.isShare ? formatPercent(value) : formatNumber(value));

function renderMetricChange(kernel, metricIndex) {
  const metric = data.metrics[metricIndex], [baseValue, headValue] = kernel.values[metricIndex];
  if (baseValue === null || headValue === null || baseValue === headValue) return createElement("span", "", formatMetricValue(headValue ?? baseValue, metric));
  const className = NEUTRAL_METRICS.includes(metric.title) ? "" : headValue > baseValue === metric.higherIsBetter ? "good" : "bad";
  return createElement("span", className, `${formatMetricValue(baseValue, metric)} → ${formatMetricValue(headValue, metric)}`);
}

function renderMetrics(kernel) {
  if (kernel.facts) return kernel.facts.map((text) => createElement("span", "", text));
  return data.metrics.flatMap(({ title }, index) => {
    const [baseValue, headValue] = kernel.values[index];
    const isDefaultMetric = ["instructions", "registers", "occupancy"].includes(title) && (baseValue ?? headValue) !== null;
    const hasChanged = baseValue !== null && headValue !== null && baseValue !== headValue && title !== "code bytes";
    return isDefaultMetric || hasChanged ? [createElement("span", "", createElement("span", "muted", `${title} `), renderMetricChange(kernel, index))] : [];
  });
}

const goToPosition = (position) => moveCursor(detailState.listing?.findRowAtPosition(position) ?? -1);
const goToFinding = (finding) => moveCursor(detailState.listing?.findRowForFinding(finding) ?? -1);

function renderFindings(findings) {
  const items = findings.map((finding) => {
    const hasRow = finding.position !== null || finding.opcodes.length;
    return createElement("li", "", finding.text, " ", hasRow ? createLinkButton(finding.source || "show", () => goToFinding(finding)) : "");
  });
  const collapsedItems = items.slice(MAX_DISPLAYED_FINDINGS);
  const collapsedList = collapsedItems.length
    ? createElement("details", "", createElement("summary", "", `${collapsedItems.length} more`), createElement("ul", "", ...collapsedItems))
    : "";
  return [items.length ? createElement("ul", "", ...items.slice(0, MAX_DISPLAYED_FINDINGS)) : "", collapsedList];
}

function renderLoopsTable({ header, rows, positions }) {
  const renderRow = ([name, ...cells], index) => createElement("tr", "",
    createElement("td", "", positions[index] === null ? name : createLinkButton(name.split("/").pop(), () => goToPosition(positions[index]))),
    ...cells.map((cell) => createElement("td", "number", cell)));
  const headerCells = header.map((title, column) => createElement("th", column ? "number" : "", title));
  return createElement("div", "wide", createElement("table", "", createElement("tr", "", ...headerCells), ...rows.map(renderRow)));
}

function renderKernelInfo(kernel) {
  const fullName = createElement("details", "",
    createElement("summary", "", `${kernel.target} · ${kernel.arch} · full name`), createElement("code", "", kernel.name));
  const waiver = kernel.waiver ? createElement("span", "label muted", ` (${kernel.waiver})`) : "";
  getElement("about").replaceChildren(
    createElement("h2", "", createElement("code", "", kernel.short), " ", createElement("span", `label ${kernel.tone ?? ""}`, kernel.label), waiver),
    fullName,
    createElement("div", "facts", ...renderMetrics(kernel)),
    kernel.leftOut ? createElement("p", "warn", `${formatNumber(kernel.leftOut)} changed rows are omitted. --whole-diffs keeps them all.`) : "",
    ...renderFindings(kernel.findings ?? []),
    kernel.loops ? renderLoopsTable(kernel.loops) : "",
    kernel.note ? createElement("p", "muted", kernel.note) : "",
  );
  getElement("about").scrollTop = 0;
}

async function showKernel(kernel) {
  if (kernel !== detailState.kernel) {
    Object.assign(detailState, { kernel, listing: null, cursor: -1 });
    lineList.resetItems(0);
    getElement("detail").style.visibility = kernel ? "" : "hidden";
    if (!kernel) return;
    renderKernelInfo(kernel);
    const rows = await unpackRows(kernel);
    if (kernel !== detailState.kernel) return;
    showListing(kernel, new Listing(kernel, rows));
  }
  if (detailState.listing?.rows.length) showCursor();
}

function showListing(kernel, listing) {
  detailState.listing = listing;
  getElement("tools").hidden = getElement("map").hidden = !listing.rows.length;
  getElement("steps").hidden = !listing.hasBothSides || !listing.changeStarts.length;
  getElement("cause").hidden = !listing.findingCodes.size;
  getElement("hottest").hidden = !listing.maxCost;
  renderSourcePane(listing);
  if (listing.rows.length) return layOutListing();
  const message = kernel.status === "identical" ? "Its code is the same. With --all, the report has its listing." : "No listing is available.";
  getElement("code").replaceChildren(createElement("p", "", message));
}

function layOutListing() {
  const { listing } = detailState, container = getElement("code");
  listing.layOutLines(container.clientWidth);
  container.style.setProperty("--sides", listing.isSideBySide ? 2 : 1);
  container.style.setProperty("--nesting", `${listing.maxDepth}ch`);
  container.style.setProperty("--width", listing.isSideBySide ? "0px" : `${Math.min(listing.maxTextLength, 120) + listing.maxDepth + 24}ch`);
  lineList.resetItems(listing.lines.length);
}

function showCursor() {
  const { listing } = detailState, requestedRow = urlState.get("row");
  const defaultRow = [...listing.findingCodes.keys()][0] ?? listing.changeStarts[0] ?? 0;
  const cursor = /^\d+$/.test(requestedRow) ? Math.min(Number(requestedRow), listing.rows.length - 1) : defaultRow;
  const isJump = Math.abs(cursor - detailState.cursor) > 1 || detailState.cursor < 0;
  detailState.cursor = cursor;
  lineList.scrollToIndex(listing.lineIndexByRow[cursor], isJump);
  highlightSourceLine(listing.rows[cursor].sourceLocation);
  const changeOrdinal = listing.changeStarts.filter((index) => index <= cursor).length;
  const changeText = listing.changeStarts.length
    ? `change ${formatNumber(changeOrdinal)} of ${formatNumber(listing.changeStarts.length)}`
    : "the instructions are the same";
  getElement("whereabouts").textContent = [listing.hasBothSides && changeText, listing.rows[cursor].sourceLocation].filter(Boolean).join(" · ");
}

function moveCursor(rowIndex) {
  if (rowIndex >= 0 && detailState.listing) urlState.set({ kernel: detailState.kernel.id, row: Math.min(rowIndex, detailState.listing.rows.length - 1) }, true);
}

// Moves the cursor to the next of `rowIndices` in `direction` (1 or -1), and wraps around after the last one.
function stepThroughRows(rowIndices, direction) {
  const sortedIndices = [...rowIndices].sort((a, b) => direction * (a - b));
  moveCursor(sortedIndices.find((index) => direction * (index - detailState.cursor) > 0) ?? sortedIndices[0] ?? -1);
}

const stepThroughChanges = (direction) => stepThroughRows(detailState.listing?.changeStarts ?? [], direction);
const stepThroughFindings = () => stepThroughRows(detailState.listing?.findingCodes.keys() ?? [], 1);
const goToHottestRow = () =>
  moveCursor(detailState.listing?.rows.findIndex((row) => Math.max(row.baseCost, row.headCost) === detailState.listing.maxCost) ?? -1);

function initializeDetailPane() {
  getElement("previous").onclick = () => stepThroughChanges(-1);
  getElement("next").onclick = () => stepThroughChanges(1);
  getElement("cause").onclick = stepThroughFindings;
  getElement("hottest").onclick = goToHottestRow;
  getElement("code").onclick = (event) => {
    // Rendering the lines again would discard the text selection.
    if (getSelection().isCollapsed) moveCursor(detailState.listing?.lines?.[lineList.getClickedIndex(event)]?.[0] ?? -1);
  };
  getElement("source").onclick = (event) => {
    const sourceLocation = event.target.closest("[data-place]")?.dataset.place;
    if (sourceLocation) stepThroughRows(detailState.listing.findRowIndices((row) => row.sourceLocation === sourceLocation), 1);
  };
  getElement("map").onclick = (event) =>
    moveCursor(Math.floor((event.offsetX - LEGEND_WIDTH_PX) / (event.target.clientWidth - LEGEND_WIDTH_PX) * detailState.listing.rows.length));
  lineList.onRender = () => {
    const lines = detailState.listing?.lines;
    const getRowIndex = (lineIndex) => lines[Math.min(lineIndex, lines.length - 1)][0];
    if (lines) drawCostMap(detailState.listing, getRowIndex(lineList.firstVisibleIndex), getRowIndex(lineList.firstVisibleIndex + lineList.pageSize));
  };
  new ResizeObserver(() => {
    if (!detailState.listing?.lines ||
      detailState.listing.isSideBySide === (detailState.listing.hasBothSides && getElement("code").clientWidth >= MIN_SIDE_BY_SIDE_WIDTH_PX)) return;
    layOutListing();
    showCursor();
  }).observe(getElement("code"));
  matchMedia("(prefers-color-scheme: dark)").onchange = () => lineList.renderItems();
}
