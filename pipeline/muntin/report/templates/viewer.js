// Shows a picture in a dialog that fills the window, with zooming, panning and the names of its shapes.
{
  const ZOOM_FACTOR = 1.6;
  const MAX_ZOOM = 64;
  const KEY_PAN_PIXELS = 60;

  const dialog = document.getElementById("viewer");
  const viewport = document.getElementById("viewport");
  const pointers = new Map();
  let picture; // The outer SVG element, whose viewBox is the visible part of the image.
  let region; // In image pixels.
  let labels; // Each has its `element`, that element's `width` and `height`, and the `bounds` of its shape.
  let view; // The `zoom`, which is 1 where the region just fits, and the image coordinates at the centre.

  const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
  const getScale = () => view.zoom * Math.min(viewport.clientWidth / region.width, viewport.clientHeight / region.height);

  function openViewer(figure) {
    picture = figure.querySelector("svg").cloneNode(true);
    const { x, y, width, height } = picture.viewBox.baseVal;
    region = { x, y, width, height };
    viewport.replaceChildren(picture);
    document.getElementById("viewer-caption").replaceChildren(...figure.querySelector("figcaption").cloneNode(true).childNodes);
    pointers.clear();
    dialog.showModal();
    // Errors come first, so that they keep their names where there is no room for all.
    const shapes = [".false-positive", ".object", ".true-positive", ".neighbour"].flatMap((role) => [...picture.querySelectorAll(`${role}:not(.inactive)`)]);
    const elements = shapes.map((shape) => {
      const element = Object.assign(document.createElement("span"), { textContent: shape.textContent });
      element.classList.add("label", ...shape.classList);
      return viewport.appendChild(element);
    });
    labels = elements.map((element, index) => {
      return { element, width: element.offsetWidth, height: element.offsetHeight, bounds: shapes[index].getBBox() };
    });
    resetView();
  }

  function resetView() {
    view = { zoom: 1, x: region.x + region.width / 2, y: region.y + region.height / 2 };
    renderView();
  }

  function renderView() {
    const scale = getScale();
    const width = viewport.clientWidth / scale;
    const height = viewport.clientHeight / scale;
    const marginX = Math.min(width, region.width) / 2;
    const marginY = Math.min(height, region.height) / 2;
    view.x = clamp(view.x, region.x + marginX, region.x + region.width - marginX);
    view.y = clamp(view.y, region.y + marginY, region.y + region.height - marginY);
    const left = view.x - width / 2;
    const top = view.y - height / 2;
    picture.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
    document.getElementById("zoom-in").disabled = view.zoom === MAX_ZOOM;
    for (const id of ["zoom-out", "zoom-fit"]) document.getElementById(id).disabled = view.zoom === 1;
    positionLabels(left, top, scale);
  }

  /** Put each label at a corner of its shape, inside the viewport and clear of the other labels, or else hide it. */
  function positionLabels(viewLeft, viewTop, scale) {
    const { clientWidth: viewportWidth, clientHeight: viewportHeight } = viewport;
    const occupied = [];
    const intersects = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
    let hiddenCount = 0;
    for (const { element, width, height, bounds } of labels) {
      const left = (Math.max(bounds.x, region.x) - viewLeft) * scale;
      const top = (Math.max(bounds.y, region.y) - viewTop) * scale;
      const right = (Math.min(bounds.x + bounds.width, region.x + region.width) - viewLeft) * scale;
      const bottom = (Math.min(bounds.y + bounds.height, region.y + region.height) - viewTop) * scale;
      const isInView = right > 0 && left < viewportWidth && bottom > 0 && top < viewportHeight;
      const candidates = (isInView ? [top - height, bottom, top, bottom - height] : []).map((y) => {
        return { x: clamp(left, 0, viewportWidth - width - 1), y: clamp(y, 0, viewportHeight - height), width: width + 1, height };
      });
      const position = candidates.find((candidate) => !occupied.some((rectangle) => intersects(candidate, rectangle)));
      element.hidden = !position;
      if (position) {
        occupied.push(position);
        element.style.translate = `${position.x}px ${position.y}px`;
      } else if (isInView) {
        hiddenCount++;
      }
    }
    const hint = `Zoom in to see ${hiddenCount} more ${hiddenCount === 1 ? "name" : "names"}.`;
    document.getElementById("viewer-hint").textContent = hiddenCount ? hint : "";
  }

  function panView(screenX, screenY) {
    view.x -= screenX / getScale();
    view.y -= screenY / getScale();
  }

  /** Zoom by `factor`. The image stays still at `anchor`, in client coordinates, or else at the centre. */
  function zoomView(factor, anchor) {
    const { x, y, width, height } = viewport.getBoundingClientRect();
    const offsetX = anchor ? anchor.x - x - width / 2 : 0;
    const offsetY = anchor ? anchor.y - y - height / 2 : 0;
    panView(-offsetX, -offsetY);
    const zoom = clamp(view.zoom * factor, 1, MAX_ZOOM);
    view.zoom = zoom < 1.001 ? 1 : zoom;
    panView(offsetX, offsetY);
    renderView();
  }

  function measurePointers() {
    const [first, second = first] = pointers.values();
    return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, distance: Math.hypot(first.x - second.x, first.y - second.y) };
  }

  function handlePointerMove(event) {
    if (!pointers.has(event.pointerId)) return;
    const before = measurePointers();
    pointers.set(event.pointerId, event);
    const after = measurePointers();
    panView(after.x - before.x, after.y - before.y);
    zoomView(before.distance ? after.distance / before.distance : 1, after);
  }

  function handleKeyDown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = { "+": ZOOM_FACTOR, "=": ZOOM_FACTOR, "-": 1 / ZOOM_FACTOR }[event.key];
    if (!dialog.open || !(direction || factor)) return;
    event.preventDefault();
    if (direction) panView(direction[0] * KEY_PAN_PIXELS, direction[1] * KEY_PAN_PIXELS);
    zoomView(factor ?? 1);
  }

  for (const button of document.querySelectorAll(".enlarge")) {
    button.addEventListener("click", () => openViewer(button.closest("figure")));
  }
  document.getElementById("zoom-in").addEventListener("click", () => zoomView(ZOOM_FACTOR));
  document.getElementById("zoom-out").addEventListener("click", () => zoomView(1 / ZOOM_FACTOR));
  document.getElementById("zoom-fit").addEventListener("click", resetView);
  document.getElementById("close").addEventListener("click", () => dialog.close());
  viewport.addEventListener("pointerdown", (event) => {
    viewport.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  viewport.addEventListener("pointermove", handlePointerMove);
  viewport.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  viewport.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomView(ZOOM_FACTOR ** clamp(-event.deltaY / 100, -1, 1), event);
  });
  document.addEventListener("keydown", handleKeyDown);
  new ResizeObserver(() => dialog.open && renderView()).observe(viewport);
}
