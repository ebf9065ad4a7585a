// Numbers, times and values as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const dayAndClock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const UNITS = { day: 86_400_000, hour: 3_600_000, minute: 60_000 };
const SENDERS = { timer: "Timer", tool: "Background call", parent: "Parent session", batch: "Batch" };
const PURPOSES = { regenerate: "Another answer was asked for", compact: "A summary was asked for", retry: "The failed turn was tried again" };

export const count = (number) => (number < 1e5 ? number.toLocaleString("en") : compact.format(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const totalTokens = (usage) => usage.input_tokens + usage.output_tokens;
export const tokens = (usage) => `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`;
export const dateTime = (at) => absolute.format(new Date(at));
export const shortTime = (at) => (new Date(at).toDateString() === new Date().toDateString() ? clock : dayAndClock).format(new Date(at));
export const seconds = (number) => (number == null ? "—" : duration(number * 1000));
export const score = (number) => (number == null ? "—" : number.toLocaleString("en", { maximumFractionDigits: 3 }));

/** A dash where no price is known. */
export function dollars(cost) {
  if (cost == null) return "—";
  const digits = cost > 0 && cost < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return cost.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${(size / 1000 ** power).toLocaleString("en", { maximumFractionDigits: 1 })} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** "first_token_timeout" as "First token timeout", which also serves for values that are new. */
export function label(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

export const sender = (source) => source && source !== "user" && (SENDERS[source] ?? label(source));
export const purpose = (name) => PURPOSES[name] ?? label(name);

export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

export function fromNow(at) {
  const ahead = new Date(at) - Date.now();
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(ahead) >= size) ?? [];
  if (unit) return relative.format(Math.round(ahead / size), unit);
  return ahead > 5000 ? "in under a minute" : "just now";
}

/** Invisible characters are spelt out, or they could reorder or hide what is being approved. */
export function value(json, indent) {
  const text = typeof json === "string" && json ? json : JSON.stringify(json, null, indent);
  return text.replace(/\p{Cf}/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);
}
