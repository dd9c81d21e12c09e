// The pictures of a frame, with one zoom and one cursor for all of them.

const GREYS = Array.from({ length: 256 }, (_, level) => [level, level, level]);
const SMALLEST_VIEW_PIXELS = 8;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Colour H×W×C values into a canvas: three channels as RGB, others' mean through `colours`. */
function paint(canvas, values, [height, width], channels, [low, high], colours) {
  const picture = new ImageData(width, height);
  const gain = 255 / (high - low);
  for (let pixel = 0; pixel < height * width; pixel++) {
    let sum = 0;
    for (let c = 0; c < channels; c++) sum += values[pixel * channels + c];
    const colour = colours[clamp(Math.round((sum / channels - low) * gain), 0, 255)];
    for (let c = 0; c < 3; c++) {
      picture.data[4 * pixel + c] = channels === 3 ? (values[3 * pixel + c] - low) * gain : colour[c];
    }
    picture.data[4 * pixel + 3] = 255;
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
}

export class Panes {
  #panes;
  #frame = null;
  #view = { zoom: 1, x: 0.5, y: 0.5 }; // its centre, as shares of the picture's sides
  #cursor = null; // a pixel's [row, column]
  #onCursor;

  /** `figures` are named by their maps. `onCursor` hears of the pixel under the pointer. */
  constructor(figures, heat, onCursor) {
    this.#onCursor = onCursor;
    this.#panes = figures.map((figure) => {
      const colours = figure.id === "sigma" ? heat : GREYS;
      paint(figure.querySelector(".scale"), [...GREYS.keys()], [1, 256], 1, [0, 255], colours);
      const canvas = figure.querySelector(".pane");
      this.#listen(canvas);
      return { name: figure.id, canvas, colours, picture: document.createElement("canvas") };
    });
  }

  show(frame) {
    if (String(frame.window) !== String(this.#frame?.window)) {
      this.#view = { zoom: 1, x: 0.5, y: 0.5 };
      this.#cursor = null;
    }
    this.#frame = frame;
    for (const { name, picture, colours } of this.#panes) {
      paint(picture, frame.maps[name], frame.window, frame.channels[name], frame.ranges[name], colours);
    }
    this.#draw();
  }

  #listen(canvas) {
    const on = (type, change) => {
      const listener = (event) => {
        change(event);
        this.#draw();
      };
      canvas.addEventListener(type, listener, { passive: false });
    };
    on("wheel", (event) => this.#zoom(canvas, event));
    on("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    on("pointermove", (event) => this.#point(canvas, event));
    on("pointerleave", () => (this.#cursor = null));
    on("dblclick", () => (this.#view = { zoom: 1, x: 0.5, y: 0.5 }));
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  /** Return where the whole picture lies on a canvas, in CSS pixels. */
  #place({ clientWidth, clientHeight }) {
    const [rows, columns] = this.#frame.window;
    const tall = rows * this.#frame.aspect;
    const scale = this.#view.zoom * Math.min(clientWidth / columns, clientHeight / tall);
    const [width, height] = [columns * scale, tall * scale];
    const left = clientWidth / 2 - this.#view.x * width;
    return { left, top: clientHeight / 2 - this.#view.y * height, width, height };
  }

  #under(canvas, event) {
    const { left, top, width, height } = this.#place(canvas);
    const box = canvas.getBoundingClientRect();
    return [(event.clientX - box.left - left) / width, (event.clientY - box.top - top) / height];
  }

  #move(x, y) {
    const edge = 0.5 / this.#view.zoom;
    this.#view.x = clamp(this.#view.x + x, edge, 1 - edge);
    this.#view.y = clamp(this.#view.y + y, edge, 1 - edge);
  }

  #zoom(canvas, event) {
    event.preventDefault();
    const [x, y] = this.#under(canvas, event);
    const most = Math.max(...this.#frame.window, SMALLEST_VIEW_PIXELS) / SMALLEST_VIEW_PIXELS;
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1); // some wheels count in lines
    this.#view.zoom = clamp(this.#view.zoom * Math.exp(-pixels / 400), 1, most);
    const [nowX, nowY] = this.#under(canvas, event);
    this.#move(x - nowX, y - nowY);
    this.#point(canvas, event);
  }

  #point(canvas, event) {
    if (event.buttons & 1) {
      const { width, height } = this.#place(canvas);
      this.#move(-event.movementX / width, -event.movementY / height);
    }
    const [x, y] = this.#under(canvas, event);
    const [rows, columns] = this.#frame.window;
    const inside = x >= 0 && x < 1 && y >= 0 && y < 1;
    this.#cursor = inside ? [Math.floor(y * rows), Math.floor(x * columns)] : null;
  }

  #draw() {
    if (!this.#frame) return;
    const [rows, columns] = this.#frame.window;
    for (const { canvas, picture } of this.#panes) {
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      const { left, top, width, height } = this.#place(canvas);
      const context = canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      context.imageSmoothingEnabled = width * devicePixelRatio < columns;
      context.drawImage(picture, left, top, width, height);
      if (!this.#cursor) continue;
      const [across, down] = [width / columns, height / rows];
      const [x, y] = [left + this.#cursor[1] * across, top + this.#cursor[0] * down];
      Object.assign(context, { strokeStyle: "#38d9f5", lineWidth: 1.5 });
      context.strokeRect(x - 2, y - 2, across + 4, down + 4);
    }
    this.#onCursor(this.#frame, this.#cursor);
  }
}
