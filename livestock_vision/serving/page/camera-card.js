// The card of one camera. Its overlay and plots load only while it is on the screen.

import { createElement, updateChildren } from "./dom.js";
import { createGatePlot, createZonePlots } from "./plot.js";

const HISTORY_INTERVAL_MS = 30_000;
const NO_COUNT = "–";

export class CameraCard {
  #query;
  #status = createElement("span", "status");
  #image = createElement("img", "");
  #message = createElement("p", "message");
  #zones = new Map();
  #gates = new Map();
  #camera;
  #isVisible = false;
  #isLoadingOverlay = false;
  #nextHistoryTime = 0;

  constructor(name, camera, id) {
    this.#query = new URLSearchParams({ camera: name });
    const heading = createElement("header", "", createElement("h2", "", name), this.#status);
    const frame = createElement("div", "frame", this.#image);
    this.element = createElement("article", "", heading, frame, this.#message);
    this.element.id = id;
    this.#image.alt = `The latest frame of ${name}`;
    this.#image.hidden = true;
    this.#image.addEventListener("load", () => this.#finishOverlay(true));
    this.#image.addEventListener("error", () => this.#finishOverlay(false));
    for (const [sections, entries] of [[this.#gates, camera.gates], [this.#zones, camera.counts]]) {
      for (const entryName of Object.keys(entries)) {
        const section = { values: createElement("div", "values"), plots: createElement("div", "plots") };
        sections.set(entryName, section);
        const title = sections === this.#zones && entryName === "all" ? "Whole view" : entryName;
        const subheading = createElement("h3", "", title);
        this.element.append(createElement("section", "", subheading, section.values, section.plots));
      }
    }
    const observer = new IntersectionObserver((entries) => {
      this.#isVisible = entries.at(-1).isIntersecting;
      this.#loadDetails();
    }, { rootMargin: "300px" });
    observer.observe(this.element);
  }

  /** Show a camera of `/api/cameras`. */
  update(camera) {
    this.#camera = camera;
    this.#status.textContent = camera.status;
    this.#status.classList.toggle("problem", camera.status !== "ok");
    this.element.classList.toggle("problem", camera.status !== "ok" || camera.alerts.length > 0);
    this.#message.textContent = camera.message;
    this.#image.hidden ||= !hasFrame(camera);
    for (const [zone, { values }] of this.#zones) updateChildren(values, describeZone(camera, zone));
    for (const [gate, { values }] of this.#gates) updateChildren(values, describeGate(camera, gate));
    this.#loadDetails();
  }

  /** Withdraw the counts, since the service does not answer. */
  markUnreachable() {
    const clear = (byClass) => Object.fromEntries(Object.keys(byClass).map((className) => [className, null]));
    const counts = Object.fromEntries(Object.entries(this.#camera.counts).map(([zone, row]) => [zone, clear(row)]));
    this.update({ ...this.#camera, status: "stale", message: "", counts, intervals: counts });
  }

  #loadDetails() {
    if (!this.#isVisible || this.#camera.status === "stale") return;
    if (!this.#isLoadingOverlay && hasFrame(this.#camera)) {
      this.#isLoadingOverlay = true;
      this.#image.src = `api/overlay?${this.#query}&t=${Date.now()}`;
    }
    if (performance.now() >= this.#nextHistoryTime) {
      this.#nextHistoryTime = performance.now() + HISTORY_INTERVAL_MS;
      this.#loadHistory().catch(() => { this.#nextHistoryTime = 0; });
    }
  }

  #finishOverlay(isLoaded) {
    this.#isLoadingOverlay = false;
    this.#image.hidden = !isLoaded || !hasFrame(this.#camera);
  }

  async #loadHistory() {
    const history = await (await fetch(`api/history?${this.#query}`)).json();
    const expectedCounts = toMap(this.#camera.expected_counts);
    for (const [zone, { plots }] of this.#zones) {
      plots.replaceChildren(...createZonePlots(history, history.zones[zone], expectedCounts.get(zone)));
    }
    for (const [gate, { plots }] of this.#gates) plots.replaceChildren(createGatePlot(history, history.gates[gate]));
  }
}

function hasFrame(camera) {
  return camera.status !== "offline" && camera.status !== "stale";
}

/** A name such as `constructor` would otherwise find an inherited property. */
function toMap(object) {
  return new Map(Object.entries(object));
}

function describeZone(camera, zone) {
  const lines = Object.entries(camera.counts[zone]).map(([className, count]) => {
    const interval = camera.intervals[zone][className];
    const range = interval ? `90% interval: ${interval[0]} to ${interval[1]}` : "";
    const number = createElement("strong", "", String(count ?? NO_COUNT));
    return createElement("p", "count", number, ` ${className} `, createElement("span", "detail", range));
  });
  const expectedCount = toMap(camera.expected_counts).get(zone);
  if (camera.alerts.includes(zone)) {
    lines.push(createElement("p", "alert", `Expected ${expectedCount}. Check this pen.`));
  } else if (expectedCount !== undefined) {
    lines.push(createElement("p", "detail", `Expected ${expectedCount}`));
  }
  return lines;
}

function describeGate(camera, gate) {
  const lines = Object.entries(camera.gates[gate]).map(([className, totals]) => {
    const detail = createElement("span", "detail", `${totals.in} in, ${totals.out} out`);
    return createElement("p", "count", createElement("strong", "", String(totals.net)), ` ${className} net `, detail);
  });
  const issues = Object.entries(toMap(camera.unreliable_gates).get(gate) ?? {});
  if (issues.length) {
    const reasons = issues.map(([reason]) => reason.replaceAll("_", " ")).join(", ");
    const lastTime = new Date(Math.max(...issues.map(([, time]) => Date.parse(time))));
    const formattedTime = lastTime.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const className = camera.gate_alerts.includes(gate) ? "warning" : "detail";
    lines.push(createElement("p", className, `The totals may be wrong (${reasons}), last at ${formattedTime}.`));
  }
  return lines;
}
