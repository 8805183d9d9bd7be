// Chooses the page from the address: #run=a is one run, and #run=a&run=b a comparison.
import { followAddress } from "./core/address.js";
import { h, setChildren } from "./core/dom.js";
import { source } from "./core/source.js";
import { theme } from "./core/theme.js";
import { areSame } from "./core/values.js";
import { ComparisonPage } from "./pages/comparison.js";
import { ListPage } from "./pages/list.js";
import { RunPage } from "./pages/run.js";

let current = null;

function route(state) {
  const asked = [...new Set(state.getAll("run"))];
  const names = asked.length ? asked : (source.runs ?? []);
  if (current && areSame(names, current.names)) return current.adopt(state);
  current?.close();
  const isRanking = names.length > 1 || source.isIndex;
  const page = isRanking
    ? new ComparisonPage(state, names)
    : names.length
      ? new RunPage(state, names[0])
      : new ListPage(state);
  current = page;
  const hasOverview = asked.length > 0 && (source.live || source.runs.length > 1);
  setChildren(
    document.getElementById("place"),
    hasOverview ? h("a", { href: "#" }, "← All runs") : source.title && h("span", source.title),
    h("div.tools", page.tools, source.live && h("a", { href: "docs" }, "API")),
  );
  if (source.live) document.title = `${names.length === 1 ? names[0] : "Runs"} · Penult`;
  setChildren(document.getElementById("page"), page.element);
  source.forget?.();
  scrollTo(0, 0);
  page.open();
}

function setTheme(dark) {
  theme.apply(dark);
  current?.refresh();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => setTheme(!theme.dark));
setTheme(prefersDark.matches);
followAddress(route);
