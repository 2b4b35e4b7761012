// Implements the kernel list, the filter controls and the keyboard shortcuts.
const SELECT_IDS = ["status", "arch", "group", "sort"];
const narrowScreenQuery = matchMedia("(max-width: 900px)");
const listState = { filterKey: null, kernels: [], selected: null };
// All cards have the same height, which fits most of the kernel names.
const nameLengths = data.kernels.map((kernel) => kernel.short.length).sort((a, b) => a - b);
const nameLineCount = Math.min(3, Math.ceil((nameLengths[Math.floor(0.8 * nameLengths.length)] ?? 1) / 36));
getElement("list").style.setProperty("--name-lines", nameLineCount);
const kernelList = new VirtualList(getElement("list"), 44 + 18 * nameLineCount, (index) => renderKernelCard(listState.kernels[index]));
const differingKernels = data.kernels.filter((kernel) => kernel.status !== "identical");

function renderKernelCard(kernel) {
  const sortIndex = data.metrics.findIndex((metric) => metric.title === urlState.get("sort")), metricIndex = Math.max(0, sortIndex);
  const metricChange = (kernel.values[metricIndex][0] ?? kernel.values[metricIndex][1]) === null ? "" : renderMetricChange(kernel, metricIndex);
  const label = kernel.waiver && !kernel.tone ? `${kernel.label} (${kernel.waiver})` : kernel.label;
  const card = createElement("div", "card",
    createElement("code", "", kernel.short),
    createElement("div", "", createElement("span", `label ${kernel.tone ?? "muted"}`, label), createElement("span", "number", metricChange)),
    createElement("div", "muted", createElement("span", "", kernel.summary && kernel.summary !== kernel.label ? kernel.summary : kernel.target), kernel.arch));
  card.title = `${kernel.short} in ${kernel.target}`;
  card.id = `kernel-${kernel.id}`;
  card.setAttribute("role", "option");
  card.setAttribute("aria-selected", kernel === listState.selected);
  return card;
}

function getSearchText(kernel) {
  const findings = (kernel.findings ?? []).flatMap(({ code, text, source }) => [code, text, source]);
  const fields = [kernel.name, kernel.short, kernel.target, kernel.arch, kernel.status, kernel.label, kernel.waiver, kernel.summary, kernel.words];
  return (kernel.searchText ??= [...fields, data.groups[kernel.group], ...findings].join(" ").toLowerCase());
}

function filterAndSortKernels() {
  const [status, arch, group, sort] = SELECT_IDS.map(urlState.get);
  // The filter may be pasted from the headline, which has … for the template arguments that it omits.
  const terms = urlState.get("filter").toLowerCase().split(/[\s…`]+/).map((term) => term.replace(/[.;]$/, ""));
  const candidates = !status && differingKernels.length ? differingKernels : data.kernels.filter((kernel) => ["", "all", kernel.status].includes(status));
  const kernels = candidates.filter((kernel) =>
    ["", kernel.arch].includes(arch) && ["", `${kernel.group}`].includes(group) && terms.every((term) => !term || getSearchText(kernel).includes(term)));
  const index = data.metrics.findIndex((metric) => metric.title === sort);
  const getRegression = ({ values }) => ((values[index][1] ?? 0) - (values[index][0] ?? 0)) * (data.metrics[index].higherIsBetter ? -1 : 1);
  if (sort === "name") kernels.sort((a, b) => a.short.localeCompare(b.short, "en", { numeric: true }));
  else if (index >= 0) kernels.sort((a, b) => getRegression(b) - getRegression(a));
  return kernels;
}

function getCurrentView() {
  const defaultsToSummary = data.hasFailed || (data.isDiff && !differingKernels.length && !data.kernels.some((kernel) => kernel.blob !== null));
  if (!data.kernels.length) return "summary";
  const view = urlState.get("view") || (urlState.get("kernel") ? "kernel" : defaultsToSummary ? "summary" : "list");
  return ["summary", "kernel"].includes(view) ? view : "list";
}

function renderPage() {
  const view = (document.body.dataset.view = getCurrentView());
  getElement("show-summary").setAttribute("aria-pressed", view === "summary");
  getElement("show-kernels").setAttribute("aria-pressed", view === "list" || (view === "kernel" && !narrowScreenQuery.matches));
  for (const id of ["filter", ...SELECT_IDS]) if (getElement(id).value !== urlState.get(id)) getElement(id).value = urlState.get(id);
  const filterKey = JSON.stringify(["filter", ...SELECT_IDS].map(urlState.get));
  if (filterKey !== listState.filterKey) {
    Object.assign(listState, { filterKey, kernels: filterAndSortKernels() });
    kernelList.resetItems(listState.kernels.length);
    getElement("count").textContent = `${formatNumber(listState.kernels.length)} of ${formatNumber(data.kernels.length)}`;
  }
  const isRequested = (kernel) => kernel.id === urlState.get("kernel");
  listState.selected = listState.kernels.find(isRequested) ?? data.kernels.find(isRequested) ?? listState.kernels[0] ?? null;
  getElement("list").setAttribute("aria-activedescendant", `kernel-${listState.selected?.id}`);
  kernelList.scrollToIndex(Math.max(0, listState.kernels.indexOf(listState.selected)), false);
  document.title = view === "kernel" && listState.selected ? `${listState.selected.short} · sassdiff` : "sassdiff";
  if (view !== "summary") showKernel(listState.selected);
}

function openKernel(kernel, view = "") {
  if (kernel) urlState.set({ kernel: kernel.id, row: "", view });
}

function stepThroughKernels(offset) {
  const index = Math.max(0, Math.min(listState.kernels.length - 1, listState.kernels.indexOf(listState.selected) + offset));
  openKernel(listState.kernels[index], narrowScreenQuery.matches && getCurrentView() === "list" ? "list" : "");
}

const toggleSummary = () => urlState.set({ view: getCurrentView() === "summary" ? "list" : "summary" });

function openSelectedKernel() {
  openKernel(listState.selected);
  getElement("code").focus();
}

function focusListControl(id) {
  if (getElement(id).offsetParent === null) urlState.set({ view: "list" });
  getElement(id).focus();
}

const KEY_BINDINGS = {
  j: () => stepThroughKernels(1),
  k: () => stepThroughKernels(-1),
  n: () => stepThroughChanges(1),
  p: () => stepThroughChanges(-1),
  f: stepThroughFindings,
  h: goToHottestRow,
  s: toggleSummary,
  "/": () => focusListControl("filter"),
  Escape: () => focusListControl("list"),
};

function getKeyOffset(key, pageSize) {
  return { ArrowDown: 1, ArrowUp: -1, PageDown: pageSize, PageUp: -pageSize, End: Infinity, Home: -Infinity }[key];
}

function getKeyAction({ key, target }) {
  if (target.id === "filter") return ["Enter", "Escape", "ArrowDown"].includes(key) ? KEY_BINDINGS.Escape : null;
  if (target.tagName === "SELECT") return null;
  if (target.id === "list" && key === "Enter") return openSelectedKernel;
  if (target.id === "list" && getKeyOffset(key, 1)) return () => stepThroughKernels(getKeyOffset(key, kernelList.pageSize));
  if (target.id === "code" && getKeyOffset(key, 1)) return () => moveCursor(Math.max(0, detailState.cursor + getKeyOffset(key, lineList.pageSize)));
  return Object.hasOwn(KEY_BINDINGS, key) ? KEY_BINDINGS[key] : null;
}

function initializeControls() {
  const getDistinctOptions = (field) => [...new Set(data.kernels.map((kernel) => kernel[field]))].map((value) => [value, value]);
  const hidesIdentical = differingKernels.length && differingKernels.length < data.kernels.length;
  const optionsById = {
    status: [...(hidesIdentical ? [["", "not identical"], ["all", "any status"]] : [["", "any status"]]), ...getDistinctOptions("status")],
    arch: [["", "all architectures"], ...getDistinctOptions("arch").sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))],
    group: [["", "any change"], ...data.groups.map((title, index) => [`${index}`, title])],
    sort: [["", "worst first"], ["name", "by name"], ...data.metrics.map(({ title }) => [title, `by ${title}`])],
  };
  for (const [id, options] of Object.entries(optionsById)) {
    getElement(id).append(...options.map(([value, text]) => new Option(text, value)));
    getElement(id).onchange = () => urlState.set({ [id]: getElement(id).value, kernel: "", row: "", view: "list" });
  }
  getElement("group").hidden = !data.groups.length;
  getElement("filter").oninput = () =>
    urlState.set({ filter: getElement("filter").value, kernel: "", row: "", view: "list" }, Boolean(urlState.get("filter")));
}

function initializeViewer() {
  initializeControls();
  initializeDetailPane();
  getElement("views").hidden = false;
  getElement("views").classList.toggle("lacks-summary", !getElement("summary").children.length);
  getElement("show-summary").onclick = () => urlState.set({ view: "summary" });
  getElement("show-kernels").onclick = () => urlState.set({ view: "list" });
  getElement("list").onclick = (event) => openKernel(listState.kernels[kernelList.getClickedIndex(event)]);
  addEventListener("keydown", (event) => {
    const action = event.ctrlKey || event.metaKey || event.altKey ? null : getKeyAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("popstate", renderPage);
  renderPage();
}

for (const button of document.querySelectorAll("[data-group]")) {
  button.hidden = !data.kernels.length;
  button.onclick = () => urlState.set({ group: button.dataset.group, filter: "", status: "", arch: "", kernel: "", row: "", view: "list" });
}
if (data.kernels.length) initializeViewer();
