// Polls the service, and lists the problems above the cameras' cards.

import { CameraCard } from "./camera-card.js";
import { createElement, updateChildren } from "./dom.js";

const POLL_INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;

const summary = document.getElementById("summary");
const problemList = document.getElementById("problems");
const cards = new Map();
let layout = "";

async function fetchJson(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  // The health check describes a problem with the status 503.
  if (!response.ok && path !== "healthz") throw new Error(`${path} returned status ${response.status}`);
  return response.json();
}

/** Build the cards at the start, and after a restart with other cameras, pens or gates. */
function updateLayout(cameras) {
  const names = cameras.map(([name, { counts, gates }]) => [name, Object.keys(counts), Object.keys(gates)]);
  const newLayout = JSON.stringify(names);
  if (newLayout === layout) return;
  layout = newLayout;
  cards.clear();
  cameras.forEach(([name, camera], index) => cards.set(name, new CameraCard(name, camera, `camera-${index}`)));
  document.getElementById("cameras").replaceChildren(...[...cards.values()].map((card) => card.element));
}

function listProblems(cameras, health) {
  const items = [];
  const addItem = (className, ...children) => items.push(createElement("li", className, ...children));
  if (health.status === "stalled") addItem("alert", "Counting has stalled. Restart the service.");
  if (health.disk_message) addItem(health.disk === "low" ? "warning" : "alert", health.disk_message);
  if (health.mqtt === "disconnected") addItem("warning", "The MQTT broker is not connected.");
  for (const [name, camera] of cameras) {
    const problems = camera.alerts.map((zone) => ["alert", `: unexpected count (${zone}).`]);
    problems.push(...camera.gate_alerts.map((gate) => ["warning", `: the totals of ${gate} may be wrong.`]));
    if (camera.status !== "ok") problems.push(["warning", ` is ${camera.status}.`]);
    for (const [className, text] of problems) {
      const link = createElement("a", "", name);
      link.href = `#${cards.get(name).element.id}`;
      addItem(className, link, text);
    }
  }
  return items;
}

async function refresh() {
  let cameras, health;
  try {
    [cameras, health] = await Promise.all([fetchJson("api/cameras").then(Object.entries), fetchJson("healthz")]);
  } catch {
    summary.textContent = "No connection";
    updateChildren(problemList, [createElement("li", "alert", "The service does not answer. Retrying.")]);
    cards.forEach((card) => card.markUnreachable());
    return;
  }
  updateLayout(cameras);
  for (const [name, camera] of cameras) cards.get(name).update(camera);
  const okCount = cameras.filter(([, camera]) => camera.status === "ok").length;
  summary.textContent = `${okCount} of ${cameras.length} counting`;
  updateChildren(problemList, listProblems(cameras, health));
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_INTERVAL_MS);
  }
}

poll();
