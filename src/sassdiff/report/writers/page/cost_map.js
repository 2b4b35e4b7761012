// Renders the cost map and the source pane of a kernel.
const LEGEND_WIDTH_PX = 92;

// Draws the rows of `listing` from left to right: loops at the top, the head cost above the axis, the base cost below it,
// and changes at the bottom. The rows from `firstRowIndex` to `lastRowIndex` are highlighted.
function drawCostMap(listing, firstRowIndex, lastRowIndex) {
  const canvas = getElement("map"), context = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const [width, height] = [canvas.clientWidth - LEGEND_WIDTH_PX, canvas.clientHeight];
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  if (width <= 0) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  const fillRect = (colorProperty, x, ...rest) => {
    context.fillStyle = style.getPropertyValue(colorProperty);
    context.fillRect(LEGEND_WIDTH_PX + x, ...rest);
  };
  const bins = computeBins(listing, Math.min(listing.rows.length, Math.floor(width / 3)));
  const binWidth = width / bins.length, axisY = listing.hasBothSides ? 28 : height - 4, maxBarHeight = axisY - 10;
  const maxCost = Math.max(...bins.map((bin) => Math.max(bin.baseCost, bin.headCost))) || 1;
  const rowWidth = width / listing.rows.length;
  fillRect("--chosen", firstRowIndex * rowWidth, 0, Math.max(2, (lastRowIndex + 1 - firstRowIndex) * rowWidth), height);
  bins.forEach((bin, index) => {
    const x = index * binWidth, barWidth = Math.max(1, binWidth - 1);
    fillRect("--loop", x, 1, binWidth + 0.5, Math.min(8, 2.5 * bin.depth));
    fillRect("--cost", x, axisY, barWidth, -maxBarHeight * bin.headCost / maxCost);
    if (listing.hasBothSides) fillRect("--base-cost", x, axisY + 1, barWidth, maxBarHeight * bin.baseCost / maxCost);
    if (listing.hasBothSides && bin.isChanged) fillRect("--accent", x, height - 6, binWidth + 0.5, 5);
  });
  fillRect("--rule", 0, axisY, width, 1);
  context.font = "10.5px system-ui, sans-serif";
  context.fillStyle = style.getPropertyValue("--muted");
  const legend = listing.hasBothSides ? { loops: 9, "est. cost, head": 24, "est. cost, base": 39, changes: 54 } : { loops: 9, "est. cost": 40 };
  for (const [text, y] of Object.entries(legend)) context.fillText(text, 8, y);
}

function computeBins(listing, binCount) {
  if (listing.bins?.length === binCount) return listing.bins;
  listing.bins = Array.from({ length: binCount }, () => ({ baseCost: 0, headCost: 0, depth: 0, isChanged: false }));
  listing.rows.forEach((row, index) => {
    const bin = listing.bins[Math.floor(index * binCount / listing.rows.length)];
    bin.baseCost += row.baseCost;
    bin.headCost += row.headCost;
    bin.depth = Math.max(bin.depth, row.depth);
    bin.isChanged ||= row.isChanged;
  });
  return listing.bins;
}

const CONTEXT_LINE_COUNT = 5;
const parseSourceLocation = (text) => [text.slice(0, text.lastIndexOf(":")), Number(text.split(":").pop())];

// Renders the source lines of `listing`, each with its fraction of the cost, and the context lines around them.
function renderSourcePane(listing) {
  const costs = new Map(), linesByPath = new Map();
  for (const { sourceLocation, headCost } of listing.rows) if (sourceLocation) costs.set(sourceLocation, (costs.get(sourceLocation) ?? 0) + headCost);
  for (const [path, line] of [...costs.keys(), ...Object.keys(data.uncovered)].map(parseSourceLocation)) {
    for (let contextLine = line - CONTEXT_LINE_COUNT; contextLine <= line + CONTEXT_LINE_COUNT; contextLine++) {
      if (`${path}:${contextLine}` in data.sourceText) linesByPath.set(path, (linesByPath.get(path) ?? new Set()).add(contextLine));
    }
  }
  const renderLine = (path, line) => {
    const sourceLocation = `${path}:${line}`, cost = costs.get(sourceLocation) >= 0.005 ? formatPercent(costs.get(sourceLocation)) : "";
    const margin = createElement("span", "margin", cost.padStart(4), `${line}`.padStart(6));
    const node = createElement("div", costs.has(sourceLocation) ? "text" : "text muted", margin, data.sourceText[sourceLocation]);
    if (sourceLocation in data.uncovered) {
      node.className = "text uncovered";
      node.title = `Edited, but not compared: ${data.uncovered[sourceLocation]}`;
      margin.firstChild.textContent = "✗".padStart(4);
    }
    if (costs.has(sourceLocation)) node.dataset.place = sourceLocation;
    return node;
  };
  const renderFile = ([path, lines]) =>
    createElement("div", "", createElement("div", "file", path), ...[...lines].sort((a, b) => a - b).map((line) => renderLine(path, line)));
  getElement("source").replaceChildren(...[...linesByPath].map(renderFile));
  getElement("source").hidden = !linesByPath.size;
}

function highlightSourceLine(sourceLocation) {
  const pane = getElement("source");
  for (const node of pane.querySelectorAll("[data-place]")) {
    const isLinked = node.classList.toggle("linked", node.dataset.place === sourceLocation);
    const offset = isLinked ? node.offsetTop - pane.scrollTop : null;
    if (isLinked && (offset < 20 || offset > pane.clientHeight - 36)) pane.scrollTop = node.offsetTop - pane.clientHeight / 2;
  }
}
