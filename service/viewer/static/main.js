// Chooses the page from the address: #run=a is one run, and #run=a&run=b a comparison.
import { h, setChildren } from "./core/dom.js";
import { source } from "./core/source.js";
import { theme } from "./core/theme.js";
import { ComparisonPage } from "./pages/comparison.js";
import { ListPage } from "./pages/list.js";
import { RunPage } from "./pages/run.js";

let currentPage = null;

function route(hash) {
  const asked = [...new Set(new URLSearchParams(hash.slice(1)).getAll("run"))];
  const names = asked.length ? asked : (source.runs ?? []);
  currentPage?.close();
  const page = (currentPage = names.length > 1 ? new ComparisonPage(names) : names.length ? new RunPage(names[0]) : new ListPage());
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
  page.open().catch((error) => {
    if (error.constructor !== Error) console.error(error);
    setChildren(page.element, h("p.message", error.message));
  });
}

function setTheme(dark) {
  theme.apply(dark);
  currentPage?.emit("data");
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => setTheme(!theme.dark));
addEventListener("hashchange", () => route(location.hash));
// Inside a notebook's frame a link would load the notebook itself, so links are followed here.
document.addEventListener("click", (event) => {
  const link = location.protocol === "about:" && event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  route(link.getAttribute("href"));
});
setTheme(prefersDark.matches);
route(location.hash);
