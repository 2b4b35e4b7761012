// Stores the view state in the URL fragment, so that a link, a reload and the Back button each restore the page.
const urlState = {
  get(name) {
    return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
  },

  // With `replaceHistory`, a minor update, such as a typed character or a cursor move, adds no history entry.
  set(changes, replaceHistory = false) {
    const parameters = new URLSearchParams(location.hash.slice(1));
    for (const [name, value] of Object.entries(changes)) {
      if (value === "") parameters.delete(name);
      else parameters.set(name, value);
    }
    if (`${parameters}` !== location.hash.slice(1)) {
      history[replaceHistory ? "replaceState" : "pushState"](null, "", `${location.href.split("#")[0]}#${parameters}`);
    }
    renderPage();
  },
};
