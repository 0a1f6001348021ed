// Figures as the command line writes them.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const known = (write) => (value) => (value === null || value === undefined ? "" : write(value));
const two = (value) => String(value).padStart(2, "0");

export const number = known((value) => whole.format(value));
export const percent = known((value) => `${whole.format(value)}%`);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const usd = known((value) => `$${value.toFixed(value > 0 && value < 0.01 ? 4 : 2)}`);
export const millis = known((ms) => (ms < 10 ? `${ms.toFixed(1)}ms` : brief(ms / 1000)));
export const lastName = (path) => path.slice(path.lastIndexOf("/") + 1);
export const firstLine = (text) => (text ?? "").split("\n")[0];

export const brief = known((seconds) => {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)}s`;
  const total = Math.round(seconds);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(total / unit));
  if (days) return `${days}d${two(hours % 24)}h`;
  if (hours) return `${hours}h${two(minutes % 60)}m`;
  return minutes ? `${minutes}m${two(total % 60)}s` : `${total}s`;
});

export const amount = known((bytes) => {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  const size = bytes / 1024 ** power;
  return size.toFixed(power && size < 10 ? 1 : 0) + ["B", "KiB", "MiB", "GiB"][power];
});

/** In the reader's time zone, and with the date unless it is today's. */
export function when(stamp) {
  if (!stamp) return "";
  const date = new Date(stamp);
  return (date.toDateString() === new Date().toDateString() ? clock : dated).format(date);
}
