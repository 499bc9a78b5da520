// Figures, as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null} value */
export const count = (value) => (value === null ? "" : COMPACT.format(value));

/** @param {number | null} value */
export function bytes(value) {
  if (value === null) return "";
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${power ? Number((value / 1024 ** power).toPrecision(3)) : Math.round(value)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number | null} value */
export function seconds(value) {
  if (value === null) return "";
  if (value >= 1) return `${count(value)} s`;
  return value >= 1e-3 ? `${count(value * 1e3)} ms` : `${count(value * 1e6)} µs`;
}

/** @param {number | string} time */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** A database's name, bare in the default instance. @param {string} name */
export const shortName = (name) => name.replace("projects/default/instances/default/databases/", "");
