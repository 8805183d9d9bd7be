// What needs action, beside the verdict. Each finding leads to its samples.
import { Card } from "../../core/card.js";
import { action, h, setChildren } from "../../core/dom.js";
import { capital, count, few, number, percent, plural } from "../../core/format.js";
import { answerOrNull } from "../../core/source.js";

const MOST_OF_A_KIND = 2;

/** Each of these gives a list of findings: a `headline`, a `detail`, and the `probe` and `state` that show them. */
const FINDERS = [troubledSteps, suspectLabels, copies, weakClasses, badSlices];

async function troubledSteps(page) {
  const { info, verdict, stepUnit } = page;
  const measured = page.probe && (await answerOrNull("metrics", page.choice));
  const damaged = [...new Set([...(verdict?.damaged ?? []), ...(measured?.damaged ?? [])])].sort((a, b) => a - b);
  const about = (steps, what, remedy) => ({
    headline: `${count(steps.length)} of ${plural(info.steps.length, "step")} ${what}`,
    detail: `${capital(stepUnit)} ${few(steps, 5)}. ${remedy}`,
    isGrave: true,
  });
  return [
    damaged.length && about(damaged, "cannot be read", "They are left out: penult verify names the damaged files."),
    info.diverged_steps.length && about(info.diverged_steps, "hold NaN or infinity", "They are left out."),
    verdict?.state === "collapsed" && {
      headline: "The representation has collapsed",
      detail: "It no longer tells samples apart.",
      isGrave: true,
    },
  ];
}

function scoredProbes(page) {
  return page.info.probes.filter(
    ({ name, role, is_scored }) => is_scored && role !== "perturbed" && page.heldProbes.includes(name),
  );
}

async function ofEachProbe(probes, find) {
  return (
    await Promise.all(
      probes.map(async ({ name }) => (await find(name)).map((found) => found && { ...found, probe: name })),
    )
  ).flat();
}

function suspectLabels(page) {
  return ofEachProbe(scoredProbes(page), async (probe) => {
    const samples = await page.samplesOf(probe).catch(() => null);
    const audit = samples && (await answerOrNull("suspects", samples.parameters));
    if (!audit?.suspects) return [];
    const detail = `${percent(audit.suspects / audit.samples)} of the ${count(audit.samples)} samples that were checked.`;
    return [
      {
        headline: `${plural(audit.suspects, "suspect label")} in ${probe}`,
        detail,
        state: { "is.suspect": "suspect", sort: null },
      },
    ];
  });
}

async function copies(page) {
  const found = page.probe && (await answerOrNull("duplicates", { run: page.name }));
  if (!found) return [];
  const leaks = found.leaks.map(({ probe, rows, loss, loss_without: without }) => {
    const areIdentical = found.rows.every((pair) => pair.identical || !pair.leak || pair.probe !== probe);
    const near = areIdentical ? "" : ", or nearly so";
    return {
      headline: `${plural(rows, "sample")} of ${probe} also in the training data${near}`,
      detail:
        number(without, 3) !== number(loss, 3) &&
        `Without them its loss is ${number(without, 3)}, and not ${number(loss, 3)}.`,
      probe,
      state: { "is.duplicate": "leak" },
    };
  });
  const conflicts = found.rows.filter((pair) => pair.labels_differ && !pair.leak);
  const conflict = conflicts.length && {
    headline: `${plural(conflicts.length, "copy", "copies")} with another label than the original`,
    probe: conflicts[0].probe,
    state: { "is.duplicate": "conflict" },
  };
  return [...leaks, conflict];
}

const heldOut = (page) =>
  scoredProbes(page)
    .filter(({ role }) => role !== "train")
    .slice(0, 1);

function weakClasses(page) {
  return ofEachProbe(
    heldOut(page).filter(({ has_classes }) => has_classes),
    async (probe) => {
      const weak =
        (await answerOrNull("class_summary", { run: page.name, probe }))?.rows.filter((row) => row.weak) ?? [];
      if (!weak.length) return [];
      const [worst] = weak;
      const names = weak.map((row) => row.label_name ?? row.label);
      const mistaken = worst.confused_with_name ?? worst.confused_with;
      return [
        {
          headline: `${weak.length > 1 ? "Weak classes" : "A weak class"} in ${probe}: ${few(names)}`,
          detail: `${names[0]} is right ${percent(worst.recall)} of the time, and most often taken for ${mistaken}.`,
          state: { "is.label": worst.label, "is.error": "wrong" },
        },
      ];
    },
  );
}

function badSlices(page) {
  return ofEachProbe(heldOut(page), async (probe) => {
    const slices = (await answerOrNull("slices", { run: page.name, probe }))?.rows ?? [];
    return slices.slice(0, MOST_OF_A_KIND).map(({ name, rows, loss, other_loss: others }) => ({
      headline: `A weak slice of ${probe}: ${name}`,
      detail: `Its ${plural(rows, "sample")} have ${number(loss / others, 2)} times the loss of the others.`,
      state: { slice: name },
    }));
  });
}

export function findingsPanel(page) {
  const card = new Card(page, "findings", "To look at", { optional: true, later: true });

  function line({ headline, detail, probe, state, isGrave }) {
    const show = () => {
      page.showProbe(probe, state);
      document.getElementById("samples").scrollIntoView({ block: "nearest" });
    };
    const title = page.heldProbes.includes(probe) ? action(headline, show) : h("b", headline);
    return h("li", { "data-tone": isGrave ? "bad" : "warn" }, title, h("small", detail));
  }

  const findAll = async () => (await Promise.all(FINDERS.map((find) => find(page)))).flat().filter(Boolean);
  const draw = (findings) =>
    findings.length ? setChildren(card.body, h("ul.findings", findings.map(line))) : card.hide();
  page.watch(
    () => [page.verdict, page.probe, page.layer],
    () => card.load("findings", findAll, draw),
  );
  return card.element;
}
