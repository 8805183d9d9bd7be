// The answer in plain words, at the top of a run's page.
import { capital, h, known, notesList, percent, plural, setChildren } from "../core/dom.js";
import { source } from "../core/source.js";

const STATE_TONES = { "still improving": "good", plateaued: "calm", overfitting: "warn", memorising: "warn", diverged: "bad" };

export const stateBadge = (state) => h("span.badge", { "data-tone": STATE_TONES[state] ?? "calm" }, capital(state));
const figureBox = (label, value) => h("div", h("dt", label), h("dd", value));

export function verdictPanel(page) {
  const element = h("section.hero", { id: "verdict", "aria-live": "polite" });

  function draw() {
    const { info, verdict } = page;
    const facts = [info.provenance.model, plural(info.steps.length, "step"), source.live && !info.closed && "not closed yet"];
    const about = h("p.about", h("b", info.name), facts.filter(Boolean).map((fact) => h("span", fact)));
    if (!verdict) {
      const title = page.noVerdict ? "No verdict" : "Weighing the evidence…";
      return setChildren(element, h("div.words", about, h("h1", title), h("p.summary", page.noVerdict)));
    }
    const hasChoice = verdict.confidence !== "none";
    const title = hasChoice ? `Keep ${verdict.step_unit} ${verdict.step}` : "No checkpoint stands out";
    const [first, last] = verdict.good_steps;
    const figures = [
      figureBox("About as good", first < last ? `${first} – ${last}` : "no other"),
      figureBox("Confidence", capital(verdict.confidence)),
      known(verdict.regret) && figureBox(`Test ${verdict.objective} off its best`, percent(verdict.regret)),
    ];
    const words = [about, h("div.title", h("h1", title), verdict.state !== "unknown" && stateBadge(verdict.state))];
    setChildren(
      element,
      h("div.words", words, h("p.summary", verdict.summary), notesList(verdict.notes)),
      hasChoice && h("dl.figures", figures),
    );
  }

  page.on("data", draw);
  return element;
}
