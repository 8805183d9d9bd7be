// The answer in plain words, at the top of a run's page.
import { h, notesList, setChildren } from "../../core/dom.js";
import { capital, excess, number, plural } from "../../core/format.js";
import { source } from "../../core/source.js";
import { known } from "../../core/values.js";

const TONES = { "still improving": "good", overfitting: "warn", memorising: "warn", diverged: "bad", collapsed: "bad" };

export const stateBadge = (state) =>
  state && state !== "unknown" && h("span.badge", { "data-tone": TONES[state] }, capital(state));
const figure = (label, value) => h("div", h("dt", label), h("dd", value));

export function verdictPanel(page) {
  const element = h("section.hero", { id: "verdict", "aria-live": "polite" });

  function draw(verdict, noVerdict) {
    const { info } = page;
    const facts = [
      info.provenance.model,
      plural(info.steps.length, "step"),
      source.live && !info.closed && "not closed yet",
    ];
    const about = h(
      "p.about",
      h("b", info.name),
      facts.filter(Boolean).map((fact) => h("span", fact)),
    );
    element.toggleAttribute("aria-busy", !verdict && !noVerdict);
    if (!verdict) {
      return setChildren(
        element,
        about,
        h("h1", noVerdict ? "No verdict" : "Weighing the evidence…"),
        h("p.summary", noVerdict),
      );
    }
    const hasChoice = verdict.confidence !== "none";
    const title = hasChoice ? `Keep ${verdict.step_unit} ${verdict.step}` : "No checkpoint stands out";
    const [first, last] = verdict.good_steps;
    const figures = [
      verdict.checkpoint && figure("Checkpoint", verdict.checkpoint),
      verdict.layer && figure("Layer", verdict.layer),
      figure("About as good", first < last ? `${first} – ${last}` : "no other"),
      figure("Confidence", capital(verdict.confidence)),
      known(verdict.temperature) && figure("Temperature", number(verdict.temperature, 3)),
      known(verdict.regret) && figure("Worse than the best test score by", excess(verdict.regret)),
    ];
    const votes = Object.entries(verdict.votes).map(([name, step]) => `${name} ${step}`);
    const details = [
      ...verdict.notes,
      hasChoice && `Chosen by ${verdict.evidence}.`,
      votes.length && `Each signal alone would keep: ${votes.join(", ")}.`,
    ];
    setChildren(
      element,
      about,
      h("div.title", h("h1", title), stateBadge(verdict.state)),
      // Where there is a choice, the first line says what the title and the figures do.
      h("p.summary", verdict.summary.split("\n").slice(Number(hasChoice)).join("\n")),
      hasChoice && h("dl.figures", figures),
      notesList(details.filter(Boolean)),
    );
  }

  page.watch(() => [page.verdict, page.noVerdict], draw);
  return element;
}
