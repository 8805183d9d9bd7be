// The slider and play button that drive every panel.
import { button, capital, clamp, h, nearest, setChildren, svg } from "../core/dom.js";

const PLAY_MILLISECONDS = 12_000; // for the whole run
const ICONS = { play: "M8 5v14l11-7z", pause: "M7 5h4v14H7zm6 0h4v14h-4z" };

export function stepBar(page, extras = []) {
  const slider = h("input", { type: "range", min: 0, step: 1, oninput: () => page.choose(page.steps[slider.value]) });
  const icon = svg("path", { d: ICONS.play });
  const play = h("button.play", { type: "button", "aria-label": "Play", onclick: toggle }, svg("svg", { viewBox: "0 0 24 24" }, icon));
  const readout = h("output.readout");
  const [band, pin] = [h("div.band"), h("div.pin")];
  const back = button("Back to best", () => page.choose(page.verdict.step));
  let timer = null;

  const move = (by) => page.choose(page.steps[clamp(page.steps.indexOf(page.step) + by, 0, page.steps.length - 1)]);
  const atEnd = () => page.step === page.steps.at(-1);

  function toggle() {
    if (timer) {
      timer = clearInterval(timer);
    } else {
      if (atEnd() || !page.touched) page.choose(page.steps[0]);
      const pause = clamp(PLAY_MILLISECONDS / page.steps.length, 100, 600);
      const stride = Math.ceil((page.steps.length * pause) / PLAY_MILLISECONDS / 2);
      timer = setInterval(() => (atEnd() ? toggle() : move(stride)), pause);
    }
    icon.setAttribute("d", timer ? ICONS.pause : ICONS.play);
    play.setAttribute("aria-label", timer ? "Pause" : "Play");
  }

  function onKey(event) {
    const isTaken = event.target === slider ? event.key.startsWith("Arrow") : event.target.matches("input, select");
    if (event.altKey || event.ctrlKey || event.metaKey || isTaken) return;
    if (event.key === "ArrowLeft" || event.key === "ArrowRight") move(event.key === "ArrowLeft" ? -1 : 1);
    else if (event.key === "p") toggle();
    else if (event.key === "b" && page.verdict) page.choose(page.verdict.step);
    else return;
    event.preventDefault();
  }

  document.addEventListener("keydown", onKey);
  page.on("close", () => {
    document.removeEventListener("keydown", onKey);
    clearInterval(timer);
  });
  page.on("step", () => {
    const { steps, verdict } = page;
    const place = (step) => `${(100 * nearest(steps, step)) / Math.max(1, steps.length - 1)}%`;
    slider.max = steps.length - 1;
    slider.value = steps.indexOf(page.step);
    slider.setAttribute("aria-label", capital(page.stepUnit));
    slider.setAttribute("aria-valuetext", `${page.stepUnit} ${page.step}`);
    setChildren(readout, `${capital(page.stepUnit)} `, h("b", String(page.step)));
    readout.style.minWidth = `${page.stepUnit.length + String(steps.at(-1)).length + 1}ch`;
    band.hidden = pin.hidden = back.hidden = !verdict || verdict.confidence === "none";
    if (band.hidden) return;
    const [first, last] = verdict.good_steps.map(place);
    Object.assign(band.style, { left: first, width: `calc(${last} - ${first})` });
    pin.style.left = place(verdict.step);
    back.disabled = page.step === verdict.step;
  });
  return h("div.step-bar", play, readout, h("div.slider", h("div.track", band, pin), slider), back, extras);
}
