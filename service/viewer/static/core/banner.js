// Says that the page has lost its service or its run, and asks for the token where that is what is missing.
import { h, setChildren } from "./dom.js";

let shownProblem = null;

function tokenForm() {
  const input = h("input", { type: "password", name: "token", "aria-label": "Token", required: true });
  const answer = h("span");
  const onsubmit = async (event) => {
    event.preventDefault();
    // The service moves the token into a cookie. The address still holds the view.
    const reply = await fetch(`./?${new URLSearchParams({ token: input.value.trim() })}`).catch(() => null);
    if (reply?.ok) location.reload();
    else answer.textContent = reply ? "That is not the token." : "The service cannot be reached.";
  };
  return h("form", { onsubmit }, input, h("button.quiet", { type: "submit" }, "Open"), answer);
}

/** `problem` is the refusal that the page last met, or null once all is well again. */
export function showBanner(problem) {
  if (problem?.message === shownProblem?.message) return;
  shownProblem = problem;
  const banner = document.getElementById("banner");
  banner.hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
  if (problem?.status === 401) {
    setChildren(banner, h("p", "This service needs its token. Ask whoever started it."), tokenForm());
    banner.querySelector("input").focus();
  } else if (problem) {
    setChildren(banner, h("p", `${problem.message} What this page shows may be out of date. It keeps trying.`));
  }
}
