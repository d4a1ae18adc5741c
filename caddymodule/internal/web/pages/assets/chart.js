// The chart of a period: the running total against the limit, above the scans of each day.

const TOTALS = { top: 22, bottom: 180 };
const BARS = { top: 216, bottom: 276 };
const AXIS_WIDTH = 40;

/** The distance between grid lines: a round whole number that covers the value `most` in no more than `steps` steps. */
function roundStep(most, steps) {
  const rough = Math.max(1, most / steps);
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 2.5, 5, 10].map((n) => n * power).find((step) => step >= rough && Number.isInteger(step));
}

/** A usage summary in the chart's terms, where time is days since the chart's start. */
function chartModel(usage) {
  const { chart, forecast } = usage;
  const start = Date.parse(chart.start);
  const offset = (time) => (Date.parse(time) - start) / DAY;
  const now = offset(usage.now);
  const ceiling = Math.max(usage.used, usage.effective_limit ?? Infinity);
  const projected = (at) => Math.min(ceiling, usage.used + forecast.per_day * (at - now));

  let total = chart.opening;
  const days = Array.from({ length: chart.length }, (_, i) => {
    const date = start + i * DAY;
    if (i >= chart.days.length) return { date, ahead: true, scans: projected(i + 1) - projected(i), total: projected(i + 1) };
    total += chart.days[i];
    return { date, scans: chart.days[i], total };
  });
  const runsOut = forecast.runs_out && offset(forecast.runs_out) < chart.length ? offset(forecast.runs_out) : null;
  return { usage, days, now, today: chart.days.length - 1, projected, runsOut };
}

function drawChart({ usage, days, now, today, projected, runsOut }, width) {
  const column = (width - AXIS_WIDTH) / days.length;
  const x = (at) => AXIS_WIDTH + at * column;
  const rule = (kind, y) => svg(`line.${kind}`, { x1: AXIS_WIDTH, x2: width, y1: y, y2: y });
  const text = (kind, left, y, anchor, words) => svg(`text.${kind}`, { x: left, y, "text-anchor": anchor }, words);
  const parts = [];

  /** Draws a panel's grid, and returns its scale. */
  function panel({ top, bottom }, most, steps) {
    const y = (scans) => bottom - ((bottom - top) * scans) / Math.max(1, most);
    for (let scans = 0; scans <= Math.max(1, most); scans += roundStep(most, steps)) {
      parts.push(rule("grid", y(scans)), text("", AXIS_WIDTH - 8, y(scans) + 4, "end", compact(scans)));
    }
    return y;
  }

  const limit = usage.effective_limit;
  const y = panel(TOTALS, Math.max(limit ?? 0, usage.used, days.at(-1).total), 5);
  const labels = [];
  if (limit !== null) {
    parts.push(rule("limit", y(limit)));
    labels.push(text("label", x(0) + 2, y(limit) - 7, "start", `Limit ${count(limit)}`));
    const overageAhead = usage.overage_left > 0 && usage.overage_left < usage.remaining;
    const overageNow = usage.overage > 0 && usage.overage_left === usage.remaining;
    if (overageAhead || overageNow) {
      const from = overageAhead ? limit - usage.overage_left : usage.used - usage.overage_scans;
      parts.push(rule("included", y(from)));
      labels.push(text("label", x(0) + 2, y(from) + (y(from) - y(limit) > 24 ? -6 : 14), "start", `Overage from ${count(from)}`));
    }
  } else {
    labels.push(text("label", x(0) + 2, TOTALS.top - 7, "start", "Running total"));
  }

  const points = (pairs) => pairs.map(([at, scans]) => `${x(at)},${y(scans)}`).join(" ");
  const past = [[0, usage.chart.opening], ...days.slice(0, today + 1).map((day, i) => [Math.min(i + 1, now), day.total])];
  parts.push(svg("polygon.area", { points: points([[0, 0], ...past, [now, 0]]) }), svg("polyline.total", { points: points(past) }));
  if (projected(days.length) > usage.used) {
    const end = runsOut ?? days.length;
    parts.push(svg("polyline.projected", { points: points([[now, usage.used], [end, projected(end)]]) }));
  }
  parts.push(svg("circle", { cx: x(now), cy: y(usage.used), r: 5 }));
  if (runsOut !== null) {
    const left = Math.max(x(0) + 150, Math.min(x(runsOut), width - 48));
    parts.push(svg("circle.end", { cx: x(runsOut), cy: y(limit), r: 5 }));
    labels.push(text("label.end", left, y(limit) - 10, "middle", `Runs out ${shortDate(usage.forecast.runs_out)}`));
  }

  const barY = panel(BARS, Math.max(...days.map((day) => day.scans)), 3);
  labels.push(text("label", x(0) + 2, BARS.top - 8, "start", "Per day"));
  const gap = Math.max(1, column * 0.16);
  const every = column > 24 ? 3 : 7;
  days.forEach((day, i) => {
    if (day.scans > 0) {
      const height = Math.max(1.5, BARS.bottom - barY(day.scans));
      parts.push(svg(day.ahead ? "rect.day.ahead" : "rect.day", { x: x(i) + gap, y: BARS.bottom - height, width: column - 2 * gap, height, rx: 2 }));
    }
    if (i % every === 0) parts.push(text("", x(i + 0.5), BARS.bottom + 18, "middle", shortDate(day.date)));
  });

  const cursor = svg("rect.cursor", { y: TOTALS.top, height: BARS.bottom - TOTALS.top, width: column, rx: 3, visibility: "hidden" });
  return {
    picture: svg("svg", { width, height: BARS.bottom + 24, "aria-hidden": true }, cursor, parts, labels),
    dayAt: (left) => Math.floor((left - AXIS_WIDTH) / column),
    point(i) {
      cursor.setAttribute("x", x(i ?? 0));
      cursor.setAttribute("visibility", i === null ? "hidden" : "visible");
    },
  };
}

function describeDay(day, isToday) {
  if (day.ahead) return `${weekDate(day.date)}: projected, about ${plural(day.scans, "scan")}, ${count(day.total)} in total`;
  return `${isToday ? "Today" : weekDate(day.date)}: ${plural(day.scans, "scan")}, ${count(day.total)} in total`;
}

/** The chart's card. To the keyboard and a screen reader the plot is a slider over its days. */
function chartCard(usage) {
  const model = chartModel(usage);
  const last = model.days.length - 1;
  const readout = html("p.readout", { "aria-hidden": true });
  const plot = html("div.plot", { role: "slider", tabindex: 0, "aria-label": "Scans by day", "aria-valuemin": 0, "aria-valuemax": last });
  let drawing, chosen;

  function choose(i) {
    chosen = Math.max(0, Math.min(last, i ?? model.today));
    readout.textContent = describeDay(model.days[chosen], chosen === model.today);
    plot.setAttribute("aria-valuenow", chosen);
    plot.setAttribute("aria-valuetext", readout.textContent);
    drawing?.point(i === null ? null : chosen);
  }
  choose(null);

  new ResizeObserver((_, observer) => {
    if (!plot.isConnected) observer.disconnect();
    if (plot.clientWidth <= 2 * AXIS_WIDTH) return;
    drawing = drawChart(model, plot.clientWidth);
    fill(plot, drawing.picture);
  }).observe(plot);
  plot.onpointermove = plot.onpointerdown = (event) => choose(drawing.dayAt(event.clientX - plot.getBoundingClientRect().left));
  plot.onpointerleave = (event) => event.pointerType === "mouse" && choose(null);
  plot.onblur = () => choose(null);
  plot.onfocus = () => choose(chosen);
  plot.onkeydown = (event) => {
    const to = { ArrowLeft: chosen - 1, ArrowDown: chosen - 1, ArrowRight: chosen + 1, ArrowUp: chosen + 1, Home: 0, End: last }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(to);
  };
  const legend = html("p.legend", { "aria-hidden": true }, html("span", "Charged"), model.days.some((day) => day.ahead && day.scans > 0) && html("span.ahead", "Projected"));
  return html("section.card", html("div.heading", html("h2", "Scans by day"), legend, readout), plot);
}
