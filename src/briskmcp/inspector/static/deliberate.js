// Telling what a person means from a key that is held, a double click, or a press that was meant for something else.

const PAUSE_MS = 500;
const ACTIONS = ".primary, .danger, .link, #reconnect, dialog button";

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Whether the key would send a form, press a button or cancel a question, and not write a line break or a space. */
function acts({ key, target, shiftKey, ctrlKey, metaKey, isComposing }) {
  if (key === "Escape") return target.closest("dialog") !== null;
  if (key === " ") return target.matches(ACTIONS);
  if (key !== "Enter" || isComposing) return false;
  return ctrlKey || metaKey || !(target.matches(".code") || (shiftKey && target.matches("input, textarea")));
}

// Focus may move between two presses, so the second would act on something that was never looked at.
let lastKey;
const onKey = (event) => {
  const isAgain = event.repeat || (event.key === lastKey?.key && event.timeStamp - lastKey.timeStamp < PAUSE_MS);
  if (!["Control", "Meta", "Shift"].includes(event.key)) lastKey = event;
  if (isAgain && acts(event)) swallow(event);
};
addEventListener("keydown", onKey, true);
for (const kind of ["pointerdown", "input"]) addEventListener(kind, () => (lastKey = undefined), true);
addEventListener("click", (event) => event.detail > 1 && event.target.closest(ACTIONS) && swallow(event), true);

/** A dialog takes no answer until it has been in sight for a moment in which no key or button was pressed. */
export function waitForPause(dialog, signal) {
  let readyAt;
  let timer;
  const setReadyAt = (time) => {
    readyAt = time;
    for (const node of dialog.querySelectorAll("footer :is(button, a)")) node.ariaDisabled = time === Infinity;
  };
  const wait = () => {
    setReadyAt(Infinity);
    clearTimeout(timer);
    timer = setTimeout(() => setReadyAt(performance.now()), PAUSE_MS);
  };
  // By the time of the press, since a busy page hears of it late.
  const whileEarly = (kind, listener) =>
    addEventListener(kind, (event) => event.timeStamp < readyAt && listener(event), { capture: true, signal });
  for (const kind of ["keydown", "pointerdown"]) whileEarly(kind, wait);
  for (const kind of ["click", "auxclick", "submit"]) whileEarly(kind, swallow);
  whileEarly("keydown", (event) => event.key !== "Escape" && acts(event) && swallow(event));
  document.addEventListener("visibilitychange", wait, { signal });
  wait();
}
