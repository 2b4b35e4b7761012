// Unpacks the rows of one kernel and renders them as a side-by-side diff or, in a narrow window, as a unified diff.
const GAP_MARK = "@", CONTEXT_MARK = " ", REGISTERS_MARK = "~";
const MOVE_SIGNS = { "<": "↷", ">": "↶" };
const MIN_SIDE_BY_SIDE_WIDTH_PX = 760;

async function unpackRows(kernel) {
  if (kernel.blob === null) return [];
  const bytes = Uint8Array.from(atob(data.blobs[kernel.blob]), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const [marks = [], baseTexts, headTexts, depths, baseCosts, headCosts] = await new Response(stream).json();
  let position = 0, nextLocationIndex = 0;
  return marks.map((mark, index) => {
    if (mark === GAP_MARK) position = baseCosts[index];
    while (nextLocationIndex < kernel.places.length && kernel.places[nextLocationIndex][0] <= position) nextLocationIndex++;
    const row = {
      mark, position, head: headTexts[index], depth: depths[index], headCost: headCosts[index] / data.wholeCost,
      base: mark === CONTEXT_MARK ? headTexts[index] : baseTexts[index], sourceLocation: kernel.places[nextLocationIndex - 1]?.[1] ?? "",
      baseCost: data.isDiff && mark !== GAP_MARK ? baseCosts[index] / data.wholeCost : 0,
    };
    if (!data.isDiff) Object.assign(row, { base: "", schedule: baseTexts[index], liveRegisters: baseCosts[index] });
    if (row.head && mark !== GAP_MARK) position++;
    return row;
  });
}

class Listing {
  constructor(kernel, rows) {
    this.rows = rows;
    // A row that differs only in its registers counts as changed only if no row has another difference.
    const hasOtherChanges = rows.some((row) => ![CONTEXT_MARK, REGISTERS_MARK, GAP_MARK].includes(row.mark));
    for (const row of rows) row.isChanged = ![CONTEXT_MARK, GAP_MARK].includes(row.mark) && (row.mark !== REGISTERS_MARK || !hasOtherChanges);
    this.changeStarts = this.findRowIndices((row, index) => row.isChanged && !rows[index - 1]?.isChanged);
    this.findingCodes = new Map();
    for (const finding of kernel.findings ?? []) {
      const index = this.findRowForFinding(finding);
      if (index >= 0 && !this.findingCodes.has(index)) this.findingCodes.set(index, finding.code);
    }
    this.maxDepth = rows.reduce((max, row) => Math.max(max, row.depth), 0);
    this.maxTextLength = rows.reduce((max, row) => Math.max(max, row.base.length, row.head.length + (row.schedule?.length ?? 0)), 0);
    this.maxCost = rows.reduce((max, row) => Math.max(max, row.baseCost, row.headCost), 0);
    this.hasBothSides = data.isDiff && !["added", "removed", "identical"].includes(kernel.status);
  }

  findRowIndices(predicate) {
    return this.rows.flatMap((row, index) => (predicate(row, index) ? [index] : []));
  }

  findRowAtPosition(position) {
    return position === null ? -1 : this.rows.findIndex((row) => row.position === position && row.head && row.mark !== GAP_MARK);
  }

  findRowForFinding({ position, basePosition, opcodes }) {
    const isFullDiff = this.rows[0]?.mark !== GAP_MARK;
    if (basePosition !== null && isFullDiff) return this.findRowIndices((row) => row.base)[basePosition] ?? -1;
    if (position !== null) return this.findRowAtPosition(position);
    return this.rows.findIndex((row) => row.isChanged && opcodes.some((opcode) => `${row.base} ${row.head}`.includes(opcode)));
  }

  // Computes the display lines for `width` pixels. Each line holds a row index and the sides of that row to render.
  layOutLines(width) {
    this.isSideBySide = this.hasBothSides && width >= MIN_SIDE_BY_SIDE_WIDTH_PX;
    this.lines = [];
    this.lineIndexByRow = this.rows.map((row, index) => {
      const lineIndex = this.lines.length;
      if (this.isSideBySide) this.lines.push([index, ["base", "head"]]);
      else if (row.isChanged && row.base && row.head) this.lines.push([index, ["base"]], [index, ["head"]]);
      else this.lines.push([index, [row.head ? "head" : "base"]]);
      return lineIndex;
    });
  }

  renderLine(lineIndex, cursor) {
    const [index, sides] = this.lines[lineIndex], row = this.rows[index];
    if (row.mark === GAP_MARK) return createElement("div", "row gap", `⋯ ${row.head}`);
    const isLinked = row.sourceLocation && row.sourceLocation === this.rows[cursor]?.sourceLocation;
    const lineNumber = createElement("span", "line",
      row.sourceLocation === this.rows[index - 1]?.sourceLocation && !isLinked ? "" : row.sourceLocation.split(":").pop());
    lineNumber.title = row.sourceLocation;
    const classes = ["row", isLinked && "linked", index === cursor && "cursor"].filter(Boolean).join(" ");
    return createElement("div", classes,
      lineNumber, createElement("span", "loops", "┃".repeat(row.depth)), ...sides.map((side) => this.renderSide(index, side)));
  }

  renderSide(index, side) {
    const row = this.rows[index], isHead = side === "head", text = row[side];
    if (!text) return createElement("span", "side");
    const costFraction = isHead ? row.headCost : row.baseCost;
    const cost = createElement("span", "cost", costFraction >= 0.005 ? formatPercent(costFraction) : "");
    if (cost.textContent) cost.style.setProperty("--share", formatPercent(costFraction / (this.maxCost || 1)));
    const instruction = createElement("span", "text", ...highlightChangedTokens(text, data.isDiff ? row[isHead ? "base" : "head"] : ""));
    instruction.title = row.mark in MOVE_SIGNS ? `${text} (moved)` : text;
    if (row.schedule) instruction.append(createElement("span", "muted", `  [${row.schedule}]`));
    const changeClass = !row.isChanged ? "" : row.mark in MOVE_SIGNS ? "moved" : isHead ? "added" : "removed";
    const sign = row.isChanged ? MOVE_SIGNS[row.mark] ?? (isHead ? "+" : "−") : "";
    const margin = data.isDiff ? createElement("span", "sign", sign) : createElement("span", "live", `${row.liveRegisters} live`);
    const tag = (isHead || !row.head) && this.findingCodes.has(index) ? createElement("span", "tag", `◀ ${this.findingCodes.get(index)}`) : "";
    return createElement("span", `side ${changeClass}`, cost, margin, instruction, tag);
  }
}

// Returns `text` as nodes, with a <mark> around each token that `oppositeText` does not have at the same index.
// If the token counts differ, a token at any index matches.
function highlightChangedTokens(text, oppositeText) {
  if (!oppositeText || oppositeText === text) return [text];
  const splitTokens = (line) => line.split(/([\s,[\]+]+)/);
  const [tokens, oppositeTokens] = [splitTokens(text), splitTokens(oppositeText)];
  const isUnchanged = (token, index) => (tokens.length === oppositeTokens.length ? oppositeTokens[index] === token : oppositeTokens.includes(token));
  return tokens.map((token, index) => (index % 2 || isUnchanged(token, index) ? token : createElement("mark", "", token)));
}
