// What a server or an app asks, as dialogs: one at a time, in the order that they came.

import { button, el, fill, notice, webAddress } from "./dom.js";
import { on, post } from "./api.js";
import { waitForPause } from "./deliberate.js";
import { schemaForm } from "./form.js";
import { messagesResult, textView } from "./results.js";

const REPLY = { properties: { text: { type: "string", title: "Reply as the model" } }, required: ["text"] };
const queue = [];
const closers = new Map();

export const isAsking = () => queue.length > 0;

/**
 * Puts a question in line, and returns the function that takes it away. `send` gets each answer that `build`'s
 * controls give, and Escape's {action: "cancel"}. If `send` throws, the dialog stays and says why.
 */
function dialog(source, heading, build, send, refusal) {
  const life = new AbortController();
  // Focus starts on the words, so that a screen reader says them, and what was being typed goes nowhere.
  const title = el("h1", { id: "question", tabIndex: -1, autofocus: true }, heading);
  const node = el("dialog", { "aria-labelledby": "asker question" }, el("p.hint", { id: "asker" }, source), title);
  const reason = el("div", { role: "alert" }, refusal && notice(["The server refused this answer. ", refusal]));
  const answer = async (given, unchecked = false) => {
    try {
      await send(given, unchecked);
      close();
    } catch ({ message, status }) {
      fill(reason, notice([message, status === 422 && [" ", button("Send anyway", () => answer(given, true))]]));
      reason.scrollIntoView({ block: "nearest" });
    }
  };
  const show = () => {
    document.body.append(node);
    node.showModal();
    title.focus();
    waitForPause(node, life.signal);
  };
  const close = () => {
    if (life.signal.aborted) return;
    life.abort();
    node.close();
    node.remove();
    const place = queue.indexOf(show);
    queue.splice(place, 1);
    if (place === 0) queue[0]?.();
  };
  node.oninput = () => reason.querySelector("button")?.remove(); // it would send the answer as it was
  node.onclose = () => life.signal.aborted || answer({ action: "cancel" }).finally(close);
  node.append(reason, ...build(answer).flat().filter(Boolean));
  if (queue.push(show) === 1) show();
  return close;
}

const refusals = (answer) => [
  button("Decline", () => answer({ action: "decline" })),
  button("Cancel", () => answer({ action: "cancel" })),
];

function answerForm(schema, verb, others, answer, content) {
  const accept = (values) => answer({ action: "accept", content: values });
  const actions = [el("button.primary", {}, verb), others];
  return schemaForm(schema, "Your answer", actions, accept, { titles: true, value: content }).node;
}

function formDialog(source, { message, requestedSchema }, send, { refusal, content }) {
  const build = (answer) => [answerForm(requestedSchema, "Accept", refusals(answer), answer, content)];
  return dialog(source, message, build, send, refusal);
}

/** Shows the whole address, and opens it only on a click. */
export function linkDialog(source, { message, url }, send) {
  const address = webAddress(url);
  const build = (answer) => {
    const onclick = () => setTimeout(answer, 0, { action: "accept" });
    const properties = { href: address?.href, target: "_blank", rel: "noopener noreferrer", onclick };
    const link = address && el("a.primary", properties, `Open ${address.host}`);
    const refusal = !address && notice("This is not a web address, so it cannot be opened.");
    const warning = address?.host.includes("xn--") && notice("This host's name can imitate another's.");
    return [el("pre.json", {}, address?.href ?? url), refusal, warning, el("footer", {}, link, refusals(answer))];
  };
  return dialog(source, message, build, send);
}

function samplingDialog(source, params, send) {
  const build = (answer) => [
    params.systemPrompt && textView(params.systemPrompt),
    messagesResult(params),
    answerForm(REPLY, "Send", refusals(answer)[0], answer),
  ];
  return dialog(source, "The server wants a reply from a model", build, send);
}

on("question", ({ question, server, type, params, ...earlier }) => {
  const ask = type === "sampling" ? samplingDialog : params.mode === "url" ? linkDialog : formDialog;
  const send = (answer, unchecked) => post("answer", { question, answer, unchecked });
  closers.set(question, ask(`${server} asks`, params, send, earlier));
});

// Another tab has answered, or the call is over.
on("settled", ({ question }) => {
  closers.get(question)?.();
  closers.delete(question);
});
