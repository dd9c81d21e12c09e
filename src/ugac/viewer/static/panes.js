// The pictures, as OpenSeadragon maps with one zoom and one cursor for all of them.

import { failureOf } from "./server.js";

const { Point, Rect } = OpenSeadragon;
const MOST_ZOOM = 48; // screen pixels for one of the image
const MINIMAP_FROM = 2048; // pixels along the longer side

const share = (value) => Math.min(Math.max(value, 0), 1);

/** Describe a view's tiles. OpenSeadragon's pixels are square, so long ones count as more. */
function tileSource({ shape: [, rows, columns], aspect, tile_side }, address) {
  const [down, across] = [Math.max(aspect, 1), Math.max(1 / aspect, 1)];
  const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(rows, columns) / tile_side)), 0);
  return {
    width: columns * across,
    height: rows * down,
    tileWidth: tile_side * across,
    tileHeight: tile_side * down,
    minLevel: 0,
    maxLevel,
    getNumTiles(level) {
      const side = tile_side * 2 ** (maxLevel - level);
      return new Point(Math.ceil(columns / side), Math.ceil(rows / side));
    },
    getTileUrl: (level, x, y) => `${address}&shrink=${2 ** (maxLevel - level)}&x=${x}&y=${y}`,
    hasTransparency: () => false,
  };
}

class Pane {
  #image = null;
  #address = null;
  #failure = null; // the promise of an error, once a tile has not loaded

  constructor(figure) {
    this.figure = figure;
    this.element = figure.querySelector(".map");
    this.viewer = OpenSeadragon({
      element: this.element,
      drawer: "canvas",
      showNavigationControl: false,
      showNavigator: figure.id === "input",
      navigatorAutoFade: false,
      navigatorDisplayRegionColor: "#38d9f5",
      navigatorHeight: 84,
      navigatorWidth: 84,
      autoResize: false,
      animationTime: 0.25,
      immediateRender: true,
      imageLoaderLimit: 4,
      maxZoomPixelRatio: MOST_ZOOM,
      minZoomImageRatio: 1,
      visibilityRatio: 1,
      zoomPerScroll: 1.4,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    // A turned or mirrored scan would mislead.
    this.viewer.addHandler("canvas-key", (event) => {
      event.preventDefaultAction = /^[rf]$/i.test(event.originalEvent.key);
    });
  }

  /** Start to load the tiles at an address, unseen. */
  async load(view, address) {
    if (address !== this.#address || this.#failure) {
      [this.#address, this.#failure] = [address, null];
      this.#image = await new Promise((resolve, reject) => {
        this.viewer.addTiledImage({
          tileSource: tileSource(view, address),
          opacity: 0,
          preload: true,
          success: ({ item }) => resolve(item),
          error: ({ message }) => reject(new Error(message)),
        });
      });
    }
  }

  /** Wait for those that are in view. */
  async loaded() {
    await new Promise(requestAnimationFrame); // OpenSeadragon looks for them once in a frame
    await new Promise((resolve) => this.#image.whenFullyLoaded(resolve));
    if (this.#failure) throw await this.#failure;
  }

  /** Put the pictures that were loaded last in place of the older ones. */
  reveal() {
    const { world } = this.viewer;
    this.#image.setOpacity(1);
    while (world.getItemAt(0) !== this.#image) world.removeItem(world.getItemAt(0));
  }

  onFailure(listener) {
    this.viewer.addHandler("tile-load-failed", ({ tiledImage, tile }) => {
      if (tiledImage !== this.#image || this.#failure) return;
      this.#failure = failureOf(tile.getUrl());
      this.#failure.then((error) => tiledImage === this.#image && listener(error));
    });
  }

  clear() {
    this.viewer.world.removeAll();
    this.#image = this.#address = null;
  }
}

export class Panes {
  #all;
  #shown = [];
  #view = null;
  #pointer = null; // the pane under it, and its place there
  #moving = false;
  #listeners;
  /** What is in view, as shares of the picture's sides; all of it if there are none. */
  edges = {};

  /** Calls `onMove()`, `onCursor([row, column])`, `onShiftDrag(figure, x, y)` and `onFailure(error)`. */
  constructor(figures, listeners) {
    this.#listeners = listeners;
    this.#all = figures.map((figure) => new Pane(figure));
    this.#all.forEach((pane) => this.#listen(pane));
    new ResizeObserver(() => this.#place()).observe(this.#all[0].element);
  }

  /** Show a view from the tiles at `addresses`, which are named by their figures, all at once. */
  async show(view, addresses) {
    const geometry = (each) => String([each?.shape, each?.aspect, Object.keys(each?.ranges ?? {})]);
    const isNew = geometry(view) !== geometry(this.#view);
    if (isNew) this.clear();
    for (const { figure } of this.#all) figure.hidden = !addresses[figure.id];
    this.#shown = this.#all.filter(({ figure }) => !figure.hidden);
    await Promise.all(this.#shown.map((pane) => pane.load(view, addresses[pane.figure.id])));
    this.#view = view;
    if (isNew) this.#place();
    await Promise.all(this.#shown.map((pane) => pane.loaded()));
    this.#shown.forEach((pane) => pane.reveal());
    this.#point();
  }

  clear() {
    this.#all.forEach((pane) => pane.clear());
    this.#shown = [];
    this.#view = null;
  }

  /** Have the next view shown whole. */
  showAllNext() {
    this.edges = {};
    this.#view = null;
  }

  fit() {
    this.#shown[0]?.viewer.viewport.goHome();
  }

  /** Zoom to one screen pixel for each of the image's. */
  actualSize() {
    if (!this.#view) return;
    const { viewport } = this.#shown[0].viewer;
    viewport.zoomTo(this.#view.shape[2] / viewport.getContainerSize().x).applyConstraints();
  }

  /** Return the picture's height, where its width is one. */
  get #height() {
    return (this.#view.shape[1] * this.#view.aspect) / this.#view.shape[2];
  }

  /** Bring the `edges` into view, at the panes' present size. */
  #place() {
    if (!this.#view || !this.#all[0].element.clientWidth) return;
    const { top = 0, bottom = 1, left = 0, right = 1 } = this.edges;
    const bounds = new Rect(left, top * this.#height, right - left, (bottom - top) * this.#height);
    this.#moving = true;
    for (const { viewer, element } of this.#shown) {
      viewer.viewport.resize(new Point(element.clientWidth, element.clientHeight), false);
      viewer.viewport.fitBounds(bounds, true);
    }
    this.#moving = false;
    this.#adapt();
  }

  #listen(pane) {
    const { viewer, element, figure } = pane;
    pane.onFailure(this.#listeners.onFailure);
    viewer.addHandler("zoom", (event) => this.#follow(pane, event));
    viewer.addHandler("pan", (event) => this.#follow(pane, event));
    viewer.addHandler("animation", () => pane === this.#pointer?.pane && this.#point());
    viewer.addHandler("canvas-drag", (event) => {
      if (!event.shift) return;
      event.preventDefaultAction = true;
      this.#listeners.onShiftDrag(figure, event.delta.x, event.delta.y);
    });
    element.addEventListener("pointermove", ({ clientX, clientY }) => {
      const box = element.getBoundingClientRect();
      this.#pointer = { pane, at: new Point(clientX - box.left, clientY - box.top) };
      this.#point();
    });
    element.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.#point();
    });
  }

  #follow(leader, { immediately }) {
    if (this.#moving || !this.#view) return;
    this.#moving = true;
    const { viewport } = leader.viewer;
    for (const { viewer } of this.#shown.filter((pane) => pane !== leader)) {
      viewer.viewport.zoomTo(viewport.getZoom(), null, immediately);
      viewer.viewport.panTo(viewport.getCenter(), immediately);
    }
    this.#moving = false;
    const { x, y, width, height } = viewport.getBounds();
    const [top, bottom] = [y, y + height].map((edge) => share(edge / this.#height));
    this.edges = { top, bottom, left: share(x), right: share(x + width) };
    this.#adapt();
    this.#listeners.onMove();
  }

  /** Show enlarged pixels as squares, and a minimap while a large image is zoomed into. */
  #adapt() {
    const [, rows, columns] = this.#view.shape;
    const { viewport, navigator } = this.#shown[0].viewer;
    const isReduced = viewport.getZoom() * viewport.getContainerSize().x * devicePixelRatio < columns;
    for (const { viewer } of this.#shown) viewer.drawer.setImageSmoothingEnabled(isReduced);
    const isZoomed = viewport.getZoom() > 1.5 * viewport.getHomeZoom();
    const needed = isZoomed && Math.max(rows, columns) > MINIMAP_FROM;
    navigator.updateSize(); // it was made while the page hid it
    navigator.element.classList.toggle("unneeded", !needed);
  }

  /** Mark the pixel under the pointer in every pane, and report it. */
  #point() {
    const cursor = this.#view && this.#pointer ? this.#pixelAt(this.#pointer) : null;
    for (const { figure } of this.#shown) {
      const mark = figure.querySelector(".cursor");
      mark.hidden = !cursor;
      if (!cursor) continue;
      const [across, down] = [1 / this.#view.shape[2], this.#height / this.#view.shape[1]];
      const pixel = new Rect(cursor[1] * across, cursor[0] * down, across, down);
      const { x, y, width, height } =
        this.#pointer.pane.viewer.viewport.viewportToViewerElementRectangle(pixel);
      Object.assign(mark.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    }
    this.#listeners.onCursor(cursor);
  }

  #pixelAt({ pane, at }) {
    const { x, y } = pane.viewer.viewport.pointFromPixel(at, true);
    const shares = [y / this.#height, x];
    if (shares.some((each) => each < 0 || each >= 1)) return null;
    return shares.map((each, axis) => Math.floor(each * this.#view.shape[axis + 1]));
  }
}
