// Columns of stacked bars. Each bar says what it is, and can lead somewhere.

import { h } from "../dom.js";

/**
 * A column has a `label` and `bars`, each with a `size`, a `text`, a `tone` and perhaps an `href`.
 * `amount` words a size.
 */
export function plot({ title, summary, columns, amount, legend = [], empty = "None" }) {
  const top = Math.max(0, ...columns.map(({ bars }) => bars.reduce((sum, { size }) => sum + size, 0)));
  const bar = (label, { size, text, tone, href }) => {
    const props = { href, title: `${label}: ${text}`, "aria-label": `${label}: ${text}`, "data-tone": tone, style: { height: `${(100 * size) / top}%` } };
    return size > 0 && h(href ? "a" : "i", href ? props : { ...props, role: "img" });
  };
  return h(
    "figure.card.plot",
    { "aria-label": title },
    h("figcaption", h("h2", title), h("p.total", summary)),
    h("p.scale", top ? amount(top) : empty),
    h("div.columns", columns.map(({ label, bars }) => h("div", bars.map((each) => bar(label, each))))),
    h("p.axis", h("span", columns[0].start ?? columns[0].label), h("span", columns.at(-1).end ?? columns.at(-1).label)),
    legend.length && h("ul.legend", legend.map(({ text, tone, href }) => h("li", h("i", { "data-tone": tone }), href ? h("a", { href }, text) : text))),
  );
}

export function meter(name, used, limit, amount) {
  const share = limit ? Math.min(used / limit, 1) : 1;
  return h(
    "li",
    h("p", h("span", name), h("span.number", limit == null ? amount(used) : `${amount(used)} of ${amount(limit)}`)),
    limit != null && h("div.meter", h("i", { "data-tone": share >= 0.9 ? "bad" : 0, style: { width: `${100 * share}%` } })),
  );
}
