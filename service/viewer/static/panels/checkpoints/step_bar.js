// The slider and play button that drive every panel.
import { button, h, setChildren, svg } from "../../core/dom.js";
import { capital } from "../../core/format.js";
import { clamp, nearest } from "../../core/values.js";

const PLAY_MILLISECONDS = 12_000; // for the whole run
const ICONS = { play: "M8 5v14l11-7z", pause: "M7 5h4v14H7zm6 0h4v14h-4z" };

export function stepBar(page, extras = []) {
  const slider = h("input", { type: "range", min: 0, step: 1, oninput: () => page.choose(page.steps[slider.value]) });
  const icon = svg("path", { d: ICONS.play });
  const play = h(
    "button.play",
    { type: "button", "aria-label": "Play", onclick: toggle },
    svg("svg", { viewBox: "0 0 24 24" }, icon),
  );
  const readout = h("output.readout");
  const [band, pin] = [h("div.band"), h("div.pin")];
  const toBest = () => page.verdict && page.set({ step: null });
  const back = button("Back to best", toBest);
  let timer = null;

  const move = (by) => page.choose(page.steps[clamp(page.steps.indexOf(page.step) + by, 0, page.steps.length - 1)]);
  const isAtEnd = () => page.step === page.steps.at(-1);

  function toggle() {
    if (timer) {
      timer = clearInterval(timer);
    } else {
      if (isAtEnd() || !page.get("step")) page.choose(page.steps[0]);
      const interval = clamp(PLAY_MILLISECONDS / page.steps.length, 100, 600);
      const stride = Math.ceil((page.steps.length * interval) / PLAY_MILLISECONDS / 2);
      timer = setInterval(() => (isAtEnd() ? toggle() : move(stride)), interval);
    }
    icon.setAttribute("d", timer ? ICONS.pause : ICONS.play);
    play.setAttribute("aria-label", timer ? "Pause" : "Play");
  }

  /** A drop-down that has the focus keeps only up and down. A text box keeps every key. */
  function onKey(event) {
    const act = { ArrowLeft: () => move(-1), ArrowRight: () => move(1), p: toggle, P: toggle, b: toBest, B: toBest }[
      event.key
    ];
    const isTyping = event.target.matches("input[type=search], input[type=password]");
    if (!act || event.altKey || event.ctrlKey || event.metaKey || isTyping) return;
    event.preventDefault();
    act();
  }

  function draw(step, verdict) {
    const { steps, stepUnit } = page;
    const place = (step) => `${(100 * nearest(steps, step)) / Math.max(1, steps.length - 1)}%`;
    Object.assign(slider, { max: steps.length - 1, value: steps.indexOf(step), ariaLabel: capital(stepUnit) });
    slider.setAttribute("aria-valuetext", `${stepUnit} ${step}`);
    setChildren(readout, `${capital(stepUnit)} `, h("b", String(step)));
    readout.style.minWidth = `${stepUnit.length + String(steps.at(-1)).length + 1}ch`;
    band.hidden = pin.hidden = back.hidden = !verdict || verdict.confidence === "none";
    if (band.hidden) return;
    const [first, last] = verdict.good_steps.map(place);
    Object.assign(band.style, { left: first, width: `calc(${last} - ${first})` });
    pin.style.left = place(verdict.step);
    back.disabled = step === verdict.step;
  }

  document.addEventListener("keydown", onKey);
  page.onClose(() => {
    document.removeEventListener("keydown", onKey);
    clearInterval(timer);
  });
  page.watch(() => [page.step, page.verdict], draw);
  return h("div.step-bar", play, readout, h("div.slider", h("div.track", band, pin), slider), back, extras);
}
