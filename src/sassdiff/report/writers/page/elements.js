"use strict";
// Defines the report data, the DOM and formatting helpers, and the virtual list.
const data = JSON.parse(document.getElementById("data").textContent);
const getElement = (id) => document.getElementById(id);
const formatNumber = (value) => value.toLocaleString("en");
const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

// Strings in `children` become text nodes, so report text is never parsed as HTML.
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function createLinkButton(text, onClick) {
  const button = createElement("button", "link", text);
  button.onclick = onClick;
  return button;
}

// Renders only the visible items, so that a list of 100,000 items scrolls as fast as a short one.
class VirtualList {
  constructor(container, itemHeight, renderItem) {
    Object.assign(this, { container, itemHeight, renderItem, length: 0, onRender: () => {} });
    this.spacer = createElement("div");
    this.viewport = createElement("div", "window");
    container.addEventListener("scroll", () => this.renderItems());
    new ResizeObserver(() => this.renderItems()).observe(container);
  }

  resetItems(length) {
    this.length = length;
    this.spacer.style.height = `${length * this.itemHeight}px`;
    this.container.replaceChildren(this.spacer, this.viewport);
    this.container.scrollTop = 0;
    this.renderItems();
  }

  get firstVisibleIndex() { return Math.floor(this.container.scrollTop / this.itemHeight); }
  get pageSize() { return Math.floor(this.container.clientHeight / this.itemHeight); }

  renderItems() {
    const itemCount = Math.max(0, Math.min(this.pageSize + 2, this.length - this.firstVisibleIndex));
    this.viewport.style.top = `${this.firstVisibleIndex * this.itemHeight}px`;
    this.viewport.replaceChildren(...Array.from({ length: itemCount }, (_, offset) => this.renderItem(this.firstVisibleIndex + offset)));
    this.onRender();
  }

  scrollToIndex(index, isJump) {
    const top = index * this.itemHeight, container = this.container;
    const [isAbove, isBelow] = [top < container.scrollTop, top + this.itemHeight > container.scrollTop + container.clientHeight];
    if (isJump && (isAbove || top > container.scrollTop + container.clientHeight * 0.75)) container.scrollTop = top - container.clientHeight / 3;
    else if (isAbove) container.scrollTop = top;
    else if (isBelow) container.scrollTop = top + this.itemHeight - container.clientHeight;
    this.renderItems();
  }

  getClickedIndex(event) {
    return Math.floor((event.clientY - this.spacer.getBoundingClientRect().top) / this.itemHeight);
  }
}
