// The page's state lives after the # of its address, so that reload, Back and a sent link all show the same view.

const SAME_GESTURE_MILLISECONDS = 1000;
const WRITE_MILLISECONDS = 150; // browsers refuse a page that rewrites its address many times a second

// Inside a notebook's frame there is no address of our own.
const hasAddress = location.protocol !== "about:";
let gesture = { names: null, at: 0 };
let waiting = null;

const readState = (hash) => new URLSearchParams(hash.slice(1));
export const addressOf = (state) => `#${new URLSearchParams(state)}`;

/** A drag, or a word being typed, changes the same `names` again and again, and makes one entry for Back. */
export function writeState(state, names) {
  if (!hasAddress) return;
  const goesOn = gesture.names === names && performance.now() - gesture.at < SAME_GESTURE_MILLISECONDS;
  gesture = { names, at: performance.now() };
  if (goesOn) {
    if (!waiting) setTimeout(finishWriting, WRITE_MILLISECONDS);
    waiting = addressOf(state);
  } else {
    finishWriting();
    history.pushState(null, "", addressOf(state));
  }
}

function finishWriting() {
  if (waiting) history.replaceState(null, "", waiting);
  waiting = null;
}

/** Calls `listener(state)` now, and whenever a link, Back or Forward changes the address. */
export function followAddress(listener) {
  addEventListener("hashchange", () => {
    [waiting, gesture] = [null, { names: null, at: 0 }];
    listener(readState(location.hash));
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    if (hasAddress) return finishWriting();
    event.preventDefault(); // it would load the notebook itself
    listener(readState(link.getAttribute("href")));
  });
  listener(readState(location.hash));
}
