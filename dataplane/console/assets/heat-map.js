// The heat map's behaviour: following the present, zooming, and telling what is under the pointer.

import { fill, h } from "./dom.js";
import { clock } from "./format.js";
import { MARGIN, Painter, RAMP, nodeAt } from "./heat-paint.js";

/** @typedef {import("./heat-paint.js").Heat} Heat */
/** @typedef {import("./heat-paint.js").View} View */

const LEAST_COLUMNS = 12;

export class HeatMap {
  /** @type {Heat | undefined} */
  #heat;
  /** @type {Painter | undefined} */
  #painter;
  /** While there is one, the picture stands still, since new load would move its rows.
   * @type {View | undefined} */
  #zoom;
  /** @type {PointerEvent | undefined} */
  #dragStart;
  #canvas = h("canvas", { role: "img", ariaLabel: "Load by key range and time" });
  #tip = h("div", { className: "tip", role: "tooltip", hidden: true });
  #empty = h("p", { className: "quiet", hidden: true }, "Nothing was read or written in this time.");
  #most = h("span");
  #reset = h("button", { hidden: true, onclick: () => this.#zoomTo(undefined) }, "Zoom out and resume");

  /** @param {(rate: number) => string} describe */
  constructor(describe) {
    this.describe = describe;
    const ramp = h("span", "ramp");
    ramp.style.background = `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb})`)})`;
    const hint = "Lines are split boundaries, and blue bars are moves. Drag to zoom.";
    this.legend = h("div", "legend", "0", ramp, this.#most, h("span", "hint", hint), this.#reset);
    const map = h("div", "heat", this.#canvas, this.#tip);
    this.element = h("section", "card", this.#empty, map, this.legend);

    const canvas = this.#canvas;
    canvas.onpointerdown = (event) => {
      this.#dragStart = event;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => (this.#dragStart ? this.#drag(event) : this.#tell(event));
    canvas.onpointerup = (event) => this.#drop(event);
    canvas.onpointerleave = () => (this.#tip.hidden = true);
    canvas.ondblclick = () => this.#zoomTo(undefined);
    new ResizeObserver(() => this.#paint()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#paint();
  }

  /** @param {Heat} heat */
  show(heat) {
    if (this.#zoom || this.#dragStart) return;
    this.#heat = heat;
    this.#canvas.hidden = this.legend.hidden = heat.rows.length === 0;
    this.#empty.hidden = heat.rows.length > 0;
    this.#canvas.ariaDescription = heat.bands.map((band) => band.name).join(", ");
    this.#paint();
  }

  #paint() {
    const heat = this.#heat;
    if (!heat?.frames[0] || this.#canvas.clientWidth === 0) return;
    const from = Math.min(heat.frames[0].end - heat.step, heat.end - LEAST_COLUMNS * heat.step);
    const whole = { from, to: heat.end, top: 0, bottom: heat.rows.length };
    this.#painter = new Painter(this.#canvas, heat, this.#zoom ?? whole);
    this.#painter.paint();
    fill(this.#most, this.describe(this.#painter.most), " or more");
  }

  /** @param {View | undefined} view */
  #zoomTo(view) {
    this.#zoom = view;
    this.#reset.hidden = !view;
    this.#paint();
  }

  /** @param {PointerEvent} event */
  #place({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** @param {PointerEvent} event */
  #drag(event) {
    const [a, b] = [this.#place(this.#dragStart ?? event), this.#place(event)];
    this.#tip.hidden = true;
    this.#paint();
    if (!this.#painter) return;
    Object.assign(this.#painter.pen, { strokeStyle: "#fff", lineWidth: 2 });
    this.#painter.pen.strokeRect(a.x, a.y, b.x - a.x, b.y - a.y);
  }

  /** @param {PointerEvent} event */
  #drop(event) {
    const [a, b] = [this.#place(this.#dragStart ?? event), this.#place(event)];
    this.#dragStart = undefined;
    if (!this.#painter || Math.hypot(a.x - b.x, a.y - b.y) < 8) return this.#paint();
    const { step } = this.#painter.heat;
    const start = this.#painter.at(Math.min(a.x, b.x), Math.min(a.y, b.y));
    const end = this.#painter.at(Math.max(a.x, b.x), Math.max(a.y, b.y));
    this.#zoomTo({
      from: Math.floor(start.time / step) * step,
      to: (Math.floor(end.time / step) + 1) * step,
      top: Math.floor(start.row),
      bottom: Math.floor(end.row) + 1,
    });
  }

  /** @param {PointerEvent} event */
  #tell(event) {
    const [painter, tip, { x, y }] = [this.#painter, this.#tip, this.#place(event)];
    tip.hidden = !painter || x < MARGIN.left || x > MARGIN.left + painter.width;
    if (!painter || tip.hidden) return;
    const { heat, frames } = painter;
    const at = painter.at(x, y);
    const [row, end] = [Math.floor(at.row), (Math.floor(at.time / heat.step) + 1) * heat.step];
    const index = frames.findIndex((frame) => frame.end === end);
    const [node, before] = [frames[index], frames[index - 1]].map((own) => own && nodeAt(own, row));
    const isLast = heat.bands.some((band) => band.top + band.rows === row + 1);
    const [keys, next] = [heat.rows[row], isLast ? undefined : heat.rows[row + 1]?.from];
    const line = (/** @type {string} */ label, /** @type {string | null | undefined} */ key) =>
      key && h("div", {}, h("span", "quiet", label), h("code", {}, key));
    fill(
      tip,
      h("strong", {}, this.describe(frames[index]?.rates[row] ?? 0)),
      keys?.mostly ? line("mostly ", keys.mostly) : line("from ", keys?.from),
      !keys?.mostly && line("to ", next),
      h(
        "div",
        "quiet",
        `${clock(end - heat.step)} to ${clock(end)}`,
        !!node && `, on node ${node}`,
        !!before && before !== node && `, moved from node ${before}`,
      ),
    );
    const isLeft = x > this.#canvas.clientWidth / 2;
    tip.style.left = isLeft ? "" : `${x + 14}px`;
    tip.style.right = isLeft ? `${this.#canvas.clientWidth - x + 14}px` : "";
    tip.style.top = `${Math.min(y + 14, this.#canvas.clientHeight - tip.offsetHeight)}px`;
  }
}
