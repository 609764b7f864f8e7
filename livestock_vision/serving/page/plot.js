// Plots of the last day, with one point per minute.

import { createElement, createSvgElement } from "./dom.js";

const WIDTH = 340;
const HEIGHT = 72;
const LEFT = 30;
const RIGHT = WIDTH - 4;
const TOP = 6;
const BOTTOM = HEIGHT - 16;
const TICK_HOURS = 6;
const MAX_GAP_MINUTES = 2;
const ACTIVITY_WINDOW_MINUTES = 10;

/** Return the plots of a zone, whose points are [minute, mean count, moving fraction, mean speed]. */
export function createZonePlots(history, points, expectedCount) {
  if (points.every(([, count]) => count === null)) return [createElement("p", "detail", "No history yet")];
  const counts = points.map(([minute, count]) => [minute, count]);
  const percentages = points.map(([minute, , fraction]) => [minute, fraction === null ? null : 100 * fraction]);
  const activity = averagePoints(percentages);
  return [
    createPlot("Count", history, counts, { reference: expectedCount }),
    createPlot("Moving, % (10-minute mean)", history, activity, { minTop: 10, className: "activity" }),
  ];
}

/** Return the plot of a gate, whose points are [minute, in, out]. */
export function createGatePlot(history, points) {
  let inCount = 0;
  let outCount = 0;
  const steps = [[history.start_minute, 0]];
  for (const [minute, minuteInCount, minuteOutCount] of points) {
    steps.push([minute, inCount - outCount]);
    inCount += minuteInCount;
    outCount += minuteOutCount;
    steps.push([minute, inCount - outCount]);
  }
  steps.push([history.end_minute, inCount - outCount]);
  return createPlot(`Net in 24 hours: ${inCount} in, ${outCount} out`, history, steps, { maxGap: Infinity });
}

function averagePoints(points) {
  return points.map(([minute, value], index) => {
    const recent = points
      .slice(Math.max(index + 1 - ACTIVITY_WINDOW_MINUTES, 0), index + 1)
      .filter((point) => point[1] !== null && point[0] > minute - ACTIVITY_WINDOW_MINUTES);
    return [minute, value === null ? null : recent.reduce((sum, point) => sum + point[1], 0) / recent.length];
  });
}

function createPlot(title, history, points, { reference, minTop = 1, maxGap = MAX_GAP_MINUTES, className = "" }) {
  const validPoints = points.filter(([, value]) => value !== null);
  const values = validPoints.map(([, value]) => value);
  const low = Math.floor(Math.min(0, ...values));
  const high = Math.ceil(Math.max(minTop, reference ?? 0, ...values));
  const duration = history.end_minute - history.start_minute;
  const toX = (minute) => (LEFT + (RIGHT - LEFT) * (minute - history.start_minute) / duration).toFixed(1);
  const toY = (value) => (BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low)).toFixed(1);

  const svg = createSvgElement("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title });
  for (const value of [low, high]) {
    svg.append(
      createSvgElement("path", { class: "grid", d: `M${LEFT} ${toY(value)}H${RIGHT}` }),
      createSvgElement("text", { class: "value", x: LEFT - 4, y: toY(value) }, String(value)),
    );
  }
  for (let minute = history.start_minute; minute < history.end_minute - 60; minute++) {
    const time = new Date(60_000 * minute);
    if (time.getMinutes() || time.getHours() % TICK_HOURS) continue;
    svg.append(
      createSvgElement("path", { class: "grid", d: `M${toX(minute)} ${TOP}V${BOTTOM}` }),
      createSvgElement("text", { class: "time", x: toX(minute), y: HEIGHT - 3 }, `${time.getHours()}:00`),
    );
  }
  if (reference !== undefined) {
    svg.append(createSvgElement("path", { class: "reference", d: `M${LEFT} ${toY(reference)}H${RIGHT}` }));
  }
  // The `h0` after a move gives an isolated point a visible round cap.
  const commands = validPoints.map(([minute, value], index) => {
    const isContinued = index > 0 && minute - validPoints[index - 1][0] <= maxGap;
    return isContinued ? `L${toX(minute)} ${toY(value)}` : `M${toX(minute)} ${toY(value)}h0`;
  });
  svg.append(createSvgElement("path", { class: "series", d: commands.join("") }));
  return createElement("figure", className, createElement("figcaption", "", title), svg);
}
