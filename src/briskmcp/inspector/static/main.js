// Starts the page, and shows how the connection stands.

import { byId, el, fill } from "./dom.js";
import { connect, log, on, post } from "./api.js";
import "./catalog.js";
import "./deliberate.js";
import "./dock.js";
import "./questions.js";
import "./theme.js";

const STATUSES = {
  connecting: ["Connecting", "busy"],
  connected: ["Connected", "good"],
  disconnected: ["Disconnected", "bad"],
  failed: ["Failed", "bad"],
};
const trouble = byId("trouble");

function showStatus(label, tone) {
  Object.assign(byId("status"), { textContent: label, className: `badge ${tone}` });
}

function showTrouble(heading, advice, ...details) {
  fill(
    trouble,
    el("h1", {}, heading),
    el("p", {}, advice),
    details.map((text) => text && el("pre.json", {}, text)),
  );
  trouble.hidden = false;
  byId("main").scrollTop = 0;
}

on("server", ({ status, address, info, error, stderr, watched }) => {
  showStatus(...STATUSES[status]);
  if (address) fill(byId("address"), address);
  if (status === "connected") {
    trouble.hidden = true;
    fill(byId("server-name"), info?.title ?? info?.name);
    document.title = `${info?.name ?? address} · briskmcp dev`;
  } else if (status === "failed") {
    const advice = watched
      ? `Fix ${watched} and save it: the server starts again by itself.`
      : "Press Reconnect to try again.";
    showTrouble("No connection to the server", advice, stderr, error);
  }
});

byId("reconnect").onclick = () => post("reconnect").catch((error) => log("inspector", error.message, "error"));
addEventListener("hashchange", () => location.reload());

connect().catch((error) => {
  showStatus(error.status === 401 ? "No token" : "Stopped", "bad");
  byId("reconnect").onclick = () => location.reload();
  if (error.status === 401)
    showTrouble("This page needs its token", "Open the whole address that briskmcp dev printed in the terminal.");
  else showTrouble("briskmcp dev has stopped", "Start it again, and open the address that it prints.");
});
