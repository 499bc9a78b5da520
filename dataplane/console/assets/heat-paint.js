// Draws a heat map on a canvas.

import { clock } from "./format.js";

/**
 * @typedef {object} Band a root table or a global index
 * @property {string} database
 * @property {string} name
 * @property {boolean} isIndex
 * @property {string[]} interleaved
 * @property {number} top
 * @property {number} rows
 *
 * @typedef {object} Frame
 * @property {number} end
 * @property {number[]} rates by row
 * @property {[row: number, node: number][]} splits where each begins
 *
 * @typedef {object} Heat
 * @property {number} end
 * @property {number} step a frame's milliseconds
 * @property {Band[]} bands
 * @property {{from: string | null, mostly: string | null}[]} rows
 * @property {Frame[]} frames
 *
 * @typedef {{from: number, to: number, top: number, bottom: number}} View times, and rows
 */

export const MARGIN = { left: 190, right: 58, top: 4, bottom: 24 };

/** Lightness only rises along it, so it reads the same without colour. */
export const RAMP = [
  [12, 14, 36], [48, 32, 104], [112, 44, 130], [184, 62, 112], [240, 110, 70], [252, 184, 80],
  [252, 246, 190],
];
const MOVE_COLOUR = "#6fe3ff";

/** A square root, so that one hot key does not leave all else black. @param {number} share */
function colour(share) {
  const at = Math.sqrt(Math.min(share, 1)) * (RAMP.length - 1);
  const [low = [], high = []] = [RAMP[Math.floor(at)], RAMP[Math.ceil(at)]];
  return low.map((value, channel) => value + ((high[channel] ?? 0) - value) * (at % 1));
}

/** @param {Frame} frame @param {number} row */
export const nodeAt = (frame, row) => frame.splits.findLast(([start]) => start <= row + 0.5)?.[1];

export class Painter {
  /** @param {HTMLCanvasElement} canvas @param {Heat} heat @param {View} view */
  constructor(canvas, heat, view) {
    this.heat = heat;
    this.view = view;
    this.width = canvas.clientWidth - MARGIN.left - MARGIN.right;
    this.height = canvas.clientHeight - MARGIN.top - MARGIN.bottom;
    this.canvas = canvas;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.frames = heat.frames.filter(({ end }) => end > view.from && end - heat.step < view.to);
    const highest = (/** @type {Frame} */ { rates }) =>
      Math.max(...rates.slice(Math.floor(view.top), Math.ceil(view.bottom)));
    // A short burst, such as a bulk load, must not leave all the rest of the time dark.
    const peaks = this.frames.map(highest).filter(Boolean).sort((a, b) => a - b);
    this.most = peaks[Math.floor(peaks.length * 0.7)] ?? 0;
  }

  /** @param {number} time */
  x(time) {
    return MARGIN.left + ((time - this.view.from) / (this.view.to - this.view.from)) * this.width;
  }

  /** @param {number} row */
  y(row) {
    return MARGIN.top + ((row - this.view.top) / (this.view.bottom - this.view.top)) * this.height;
  }

  /** The time and the row at a point, or at the nearest in the map. @param {number} x @param {number} y */
  at(x, y) {
    const within = (/** @type {number} */ share) => Math.min(Math.max(share, 0), 0.99999);
    const { from, to, top, bottom } = this.view;
    return {
      time: from + within((x - MARGIN.left) / this.width) * (to - from),
      row: top + within((y - MARGIN.top) / this.height) * (bottom - top),
    };
  }

  paint() {
    const { canvas, pen } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.save();
    pen.rect(MARGIN.left, MARGIN.top, this.width, this.height);
    pen.clip();
    pen.fillStyle = `rgb(${colour(0)})`;
    pen.fill();
    this.paintCells();
    this.paintSplits();
    pen.restore();
    pen.textBaseline = "middle";
    this.heat.bands.forEach((band) => this.paintBand(band));
    this.paintNodes();
    this.paintTimes();
  }

  paintCells() {
    const { heat, pen, frames } = this;
    const [start, end] = [(frames[0]?.end ?? 0) - heat.step, frames.at(-1)?.end ?? 0];
    const image = new ImageData(Math.round((end - start) / heat.step), heat.rows.length);
    for (const { end, rates } of frames) {
      const column = Math.round((end - start) / heat.step) - 1;
      rates.forEach((rate, row) => {
        if (rate > 0) image.data.set([...colour(rate / this.most), 255], (row * image.width + column) * 4);
      });
    }
    const cells = new OffscreenCanvas(image.width, image.height);
    cells.getContext("2d")?.putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    const [left, top] = [this.x(start), this.y(0)];
    pen.drawImage(cells, left, top, this.x(end) - left, this.y(image.height) - top);
  }

  /** A line along each boundary, and a bar down the keys that changed node. */
  paintSplits() {
    const { pen, heat } = this;
    this.frames.forEach((frame, index) => {
      const [left, right] = [this.x(frame.end - heat.step), this.x(frame.end)];
      pen.fillStyle = "#ffffff70";
      for (const row of new Set(frame.splits.map(([row]) => Math.round(this.y(row))))) {
        pen.fillRect(Math.round(left), row, Math.round(right) - Math.round(left), 1);
      }
      const before = this.frames[index - 1];
      if (!before?.splits.length || !frame.splits.length || `${before.splits}` === `${frame.splits}`) return;
      pen.fillStyle = MOVE_COLOUR;
      heat.rows.forEach((_, row) => {
        if (nodeAt(before, row) === nodeAt(frame, row)) return;
        pen.fillRect(Math.round(left) - 1, this.y(row), 2, this.y(row + 1) - this.y(row) + 0.5);
      });
    });
  }

  /** @param {Band} band */
  paintBand(band) {
    const { pen, view } = this;
    const top = this.y(Math.max(band.top, view.top));
    const bottom = this.y(Math.min(band.top + band.rows, view.bottom));
    if (bottom <= top) return;
    if (band.top > view.top) pen.clearRect(MARGIN.left, top - 2, this.width, 5);
    pen.textAlign = "left";
    const kind = `${band.isIndex ? "global index" : "table"} in ${band.database}`;
    const lines = [band.name, kind, ...band.interleaved.map((name) => `└ ${name}`)];
    lines.slice(0, Math.max((bottom - top) / 18, 1)).forEach((line, index) => {
      this.write(line, 0, top + 12 + index * 17, index === 0);
    });
  }

  /** Which node has each range now. */
  paintNodes() {
    const [{ pen, view }, last] = [this, this.frames.at(-1)];
    if (!last) return;
    const left = MARGIN.left + this.width + 5;
    for (let start = Math.floor(view.top), end = start; start < view.bottom; start = end) {
      while (end < view.bottom && nodeAt(last, end) === nodeAt(last, start)) end++;
      const [top, bottom] = [this.y(Math.max(start, view.top)), this.y(Math.min(end, view.bottom))];
      const node = nodeAt(last, start);
      if (bottom - top >= 13 && node) this.write(`node ${node}`, left + 7, (top + bottom) / 2);
      pen.fillRect(left, top + 1, 2, Math.max(bottom - top - 2, 0));
    }
  }

  paintTimes() {
    const { from, to } = this.view;
    const steps = [10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600].map((own) => own * 1000);
    const step = steps.find((own) => (own / (to - from)) * this.width >= 90) ?? to - from;
    this.pen.textAlign = "center";
    for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
      const text = clock(time).slice(0, step < 60000 ? 8 : 5);
      this.write(text, this.x(time), MARGIN.top + this.height + 15);
      this.pen.fillRect(this.x(time), MARGIN.top + this.height, 1, 4);
    }
  }

  /** @param {string} text @param {number} x @param {number} y */
  write(text, x, y, isStrong = false) {
    const { pen } = this;
    const { color, fontFamily } = getComputedStyle(this.canvas);
    pen.font = `${isStrong ? "600 13px" : "12px"} ${fontFamily}`;
    pen.fillStyle = isStrong ? color : `color-mix(in srgb, ${color} 75%, transparent)`;
    let shown = text;
    while (pen.measureText(shown).width > MARGIN.left - 10) shown = `${shown.slice(0, -2)}…`;
    pen.fillText(shown, x, y);
  }
}
