// Runs before a page's own scripts. It logs "found KEY" for each control and listener, and "used KEY" once it acts.
if (location.pathname !== "/docs") { // That page is Swagger UI's.
  const CONTROLS = "a[href], button, input, select, textarea, summary, [tabindex], [role=button], [contenteditable]";
  const loggedLines = new Set();

  const log = (verb, key) => {
    const line = `control ${verb} ${key}`;
    if (!loggedLines.has(line)) console.debug(line);
    loggedLines.add(line);
  };

  // Controls that a template repeats, such as the pictures of one section, share a key.
  const getKey = (target) => {
    if (target === document) return "document";
    if (target.id) return `#${target.id}`;
    return `#${target.closest("[id]")?.id} ${[target.localName, ...target.classList].join(".")}`;
  };
  const isControl = (element) => element.matches(CONTROLS) || Boolean(element.onclick);

  new MutationObserver((mutations) => {
    const elements = mutations.flatMap(({ addedNodes }) => [...addedNodes]).filter((node) => node instanceof Element);
    for (const element of elements.flatMap((root) => [root, ...root.querySelectorAll("*")])) {
      if (isControl(element)) log("found", getKey(element));
    }
  }).observe(document, { childList: true, subtree: true });

  for (const type of ["click", "change"]) {
    window.addEventListener(type, (event) => {
      const control = event.composedPath().find((node) => node instanceof Element && isControl(node));
      if (control && control.matches("input, select, textarea") === (type === "change")) log("used", getKey(control));
    }, true);
  }

  const { addEventListener } = EventTarget.prototype;
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (this === document || (this instanceof Element && this.isConnected)) {
      const key = `${getKey(this)} on ${type}`;
      log("found", key);
      addEventListener.call(this, type, () => log("used", key));
    }
    return addEventListener.call(this, type, ...rest);
  };
}
