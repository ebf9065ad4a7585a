// A session's workspace, a folder at a time, and what each turn changed in it.

import { Action } from "../data/action.js";
import { at, get, request } from "../data/api.js";
import { h, redraw } from "../dom.js";
import * as format from "../format.js";
import { icon } from "./icons.js";
import { blank, button, clock, failure, pill, problem, skeleton } from "./parts.js";

const ENTRIES_AT_ONCE = 200;
const TURNS_AT_ONCE = 20;
const TONES = { added: "good", modified: "busy", deleted: "bad" };
const LINES = { "+": "added", "-": "deleted", "@": "place" };

export function filesPane(feed) {
  const downloading = new Action();
  const listing = loader(() => get(at(feed.address, "files"), { missing_ok: true }));
  const diffs = new Map();
  let [folder, entriesShown, turnsShown] = ["", ENTRIES_AT_ONCE, TURNS_AT_ONCE];

  function change(update) {
    update();
    redraw();
  }

  const enter = (path) => change(() => ([folder, entriesShown] = [path, ENTRIES_AT_ONCE]));

  function download(route, query, name) {
    downloading.run(async () => {
      const href = URL.createObjectURL(await (await request(route, { query })).blob());
      Object.assign(document.createElement("a"), { href, download: name }).click();
      URL.revokeObjectURL(href);
    });
  }

  function entry({ name, size, kind, count }) {
    const path = folder + name;
    const open = kind === "folder" ? () => enter(`${path}/`) : () => download(at(feed.address, "files", path), {}, name);
    const about = [kind === "folder" ? format.plural(count, "file") : kind !== "file" && kind, format.bytes(size)];
    return h("li", { key: name }, button(format.value(name), open, { symbol: kind === "folder" ? "folder" : "file", look: "quiet" }), h("span.muted", about.filter(Boolean).join(" · ")));
  }

  function workspace({ files }) {
    if (!files.length) return h("div.card", blank("folder", "No files", "Uploads, long tool outputs and what a shell writes appear here."));
    const entries = entriesOf(files, folder);
    const names = folder.split("/").slice(0, -1);
    const crumb = (name, depth) => button(name, () => enter(names.slice(0, depth).map((each) => `${each}/`).join("")), { look: "quiet", key: depth });
    return h(
      "section.card",
      h(
        "header",
        h("nav", { "aria-label": "Folder" }, crumb("Workspace", 0), names.map((name, index) => [icon("chevron"), crumb(name, index + 1)])),
        button("Download all", () => download(at(feed.address, "archive"), { folder: folder.slice(0, -1) }, `${names.at(-1) ?? "workspace"}.tar`), { symbol: "download", busy: downloading.busy }),
      ),
      h("ul.entries", entries.slice(0, entriesShown).map(entry)),
      entries.length > entriesShown && button("Show more files", () => change(() => (entriesShown += ENTRIES_AT_ONCE)), { look: "quiet" }),
    );
  }

  /** A diff reads the whole journal, so none is asked for until its turn is opened. */
  function turnChanges(turn) {
    const ontoggle = () => change(() => diffs.has(turn.id) || diffs.set(turn.id, loader(() => get(at(feed.address, "turns", turn.id, "diff")))));
    return h(
      "details.card.changes",
      { key: turn.id, ontoggle },
      h("summary", icon("chevron"), h("span.title", turn.input || format.purpose(turn.purpose)), clock(turn.at)),
      diffs.get(turn.id)?.(turn.end ? "ended" : feed.status.value?.updated_at, "the changes", ({ changes }) => (changes.length ? changes.map(fileChange) : h("p.muted", "This turn changed no file."))),
    );
  }

  return function view() {
    const turns = feed.turns.filter(({ started }) => started).reverse();
    return h(
      "div.scroller",
      { tabindex: 0, role: "region", "aria-label": "Files" },
      h(
        "div.files",
        problem(downloading.error?.message),
        listing(feed.status.value?.updated_at, "the files", workspace),
        turns.length && h("h2", "What each turn changed"),
        turns.slice(0, turnsShown).map(turnChanges),
        turns.length > turnsShown && button("Show earlier turns", () => change(() => (turnsShown += TURNS_AT_ONCE))),
      ),
    );
  };
}

/** Gives a view of what `load` gets, which it loads again for each new version. */
function loader(load) {
  const loading = new Action();
  let value;
  let loaded = Symbol("nothing");
  return (version, what, view) => {
    const run = () => loading.run(async () => ([value, loaded] = [await load(), version]));
    if (loaded !== version && !loading.error) run();
    if (loading.error) return failure(`Could not load ${what}`, loading.error, run);
    return value ? view(value) : skeleton();
  };
}

/** Folders first. */
function entriesOf(files, folder) {
  const entries = new Map();
  for (const { path, size, kind = "file" } of files.filter((file) => file.path.startsWith(folder))) {
    const [name, ...below] = path.slice(folder.length).split("/");
    const known = entries.get(name) ?? { name, size: 0, count: 0, kind: below.length ? "folder" : kind };
    entries.set(name, { ...known, size: known.size + size, count: known.count + (kind !== "folder") });
  }
  return [...entries.values()].sort((a, b) => (b.kind === "folder") - (a.kind === "folder"));
}

function fileChange({ path, change, patch }) {
  const lines = patch?.trimEnd().split("\n") ?? [];
  const hunks = lines.slice(Math.max(0, lines.findIndex((line) => line.startsWith("@@"))));
  return h(
    "div.change",
    { key: path },
    h("p", h("code", format.value(path)), pill(change, TONES[change])),
    patch && h("pre.output", { tabindex: 0 }, hunks.map((line) => h("span", { "data-line": LINES[line[0]] }, `${line}\n`))),
  );
}
