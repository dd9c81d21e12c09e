// Window and level: the values of a layer that get its first and its last colour.

import { rough } from "./captions.js";

const DRAG_PIXELS = 300; // that move the level by a whole window

const typable = (value) => (Math.abs(value) >= 1000 ? Math.round(value) : +value.toPrecision(4));

export class Windows {
  #figures;
  #ranges = {};
  #onChange;
  /** Each window's ends, as shares of its layer's usual range; so they suit every file's gain. */
  shares = {};

  constructor(figures, onChange) {
    this.#figures = figures;
    this.#onChange = onChange;
    for (const figure of figures) {
      const [width, centre] = figure.querySelectorAll("input");
      const typed = () => {
        const [low, high] = this.#ranges[figure.id];
        this.#set(figure, (centre.valueAsNumber - low) / (high - low), width.valueAsNumber / (high - low));
      };
      for (const input of [width, centre]) input.addEventListener("change", typed);
      figure.querySelector(".reset").addEventListener("click", () => this.#set(figure, 0.5, 1));
    }
  }

  of(figure) {
    const [low, high] = this.shares[figure.dataset.window] ?? [0, 1];
    return { low, high };
  }

  /** Dragging to the right widens the window, and dragging down darkens the picture. */
  drag(figure, x, y) {
    const { low, high } = this.of(figure);
    const width = (high - low) * Math.exp(x / DRAG_PIXELS);
    this.#set(figure, (low + high) / 2 + (width * y) / DRAG_PIXELS, width);
  }

  /** Write the windows out in the units of these usual ranges, but not into a box that is typed in. */
  show(ranges, typing = document.activeElement) {
    this.#ranges = ranges;
    for (const figure of this.#figures.filter(({ id }) => id in ranges)) {
      const [first, last] = ranges[figure.id];
      const [low, high] = Object.values(this.of(figure)).map((share) => first + share * (last - first));
      figure.querySelector(".low").textContent = rough(low);
      figure.querySelector(".high").textContent = rough(high);
      const [width, centre] = figure.querySelectorAll("input");
      if (width !== typing) width.value = typable(high - low);
      if (centre !== typing) centre.value = typable((low + high) / 2);
    }
  }

  #set(figure, centre, width) {
    if (width > 1e-6 && Number.isFinite(centre)) {
      this.shares[figure.dataset.window] = [centre - width / 2, centre + width / 2];
    }
    this.show(this.#ranges, null);
    this.#onChange();
  }
}
