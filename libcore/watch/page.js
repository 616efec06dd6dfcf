"use strict";
// Everything from the job enters the page as a text node, and never as markup.

const MOST_NODES = 200;
const CURVES = [["loss", "Training loss"], ["auc", "Training AUC"], ["examples_per_second", "Examples a second"],
  ["eval_auc", "Evaluation AUC"], ["eval_logloss", "Evaluation log loss"], ["eval_rmse", "Evaluation RMSE"]];
const RESULTS = {auc: "AUC", group_auc: "grouped AUC", logloss: "log loss", calibration: "calibration",
  accuracy: "accuracy", rmse: "RMSE", mae: "MAE"};
const TONES = {training: "good", finished: "good", failed: "bad", recovering: "warn", stopping: "warn"};

const byId = id => document.getElementById(id);
const fill = (id, ...children) => byId(id).replaceChildren(...children);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const whole = number => Math.round(number).toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const brief = number => number.toLocaleString("en-US", {notation: "compact", maximumSignificantDigits: 4});
const figure = number => (Math.abs(number) >= 1000 ? whole(number) : number && Math.abs(number) < 0.01 ? number.toPrecision(3) : number.toFixed(4));
const clock = time => new Date(1000 * time).toLocaleTimeString("en-GB");

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return `${+(count / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  if (s < 172800) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  return `${Math.round(s / 86400)} days`;
}

// Round numbers that span from `low` to `high`.
function ticks(low, high, least = 0) {
  const rough = Math.max(least, (high - low || Math.abs(high) || 1) / 4);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find(times => times * unit >= rough);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({length: count + 1}, (_, i) => (first + i) * step);
}

function chart(name, title, points, job) {
  const [width, height, left, right, top, bottom] = [360, 190, 44, 354, 8, 168];
  const values = points.map(point => point[1]);
  const levels = ticks(name === "examples_per_second" ? 0 : Math.min(...values), Math.max(...values));
  const end = Math.max(1, job.step, points.at(-1)[0]);
  const x = step => left + (right - left) * step / end;
  const y = value => bottom - (bottom - top) * (value - levels[0]) / (levels.at(-1) - levels[0]);
  const upright = (kind, step, y1) =>
    shape("line", {class: kind, x1: x(step), x2: x(step), y1, y2: bottom}, shape("title", {}, `${kind} at step ${whole(step)}`));

  const dot = shape("circle", {class: "dot", r: 3});
  const reading = element("span", "muted");
  const point = ([step, value]) => {
    dot.setAttribute("cx", x(step));
    dot.setAttribute("cy", y(value));
    reading.textContent = `${figure(value)} at ${whole(step)}`;
  };
  const plot = shape(
    "svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}, by step`},
    ...levels.flatMap(level => [
      shape("line", {class: "grid", x1: left, x2: right, y1: y(level), y2: y(level)}),
      shape("text", {x: left - 6, y: y(level) + 4, "text-anchor": "end"}, brief(level))]),
    ...ticks(0, end, 1).filter(step => x(step) < right - 8).map(step =>
      shape("text", {x: x(step), y: height - 4, "text-anchor": "middle"}, step ? brief(step) : "step 0")),
    ...job.history.recoveries.filter(mark => mark.step <= end).map(mark => upright("recovery", mark.step, top)),
    ...job.history.checkpoints.filter(mark => mark.step <= end).map(mark => upright("checkpoint", mark.step, bottom - 7)),
    shape("polyline", {class: "curve", points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ")}),
    dot);
  plot.onpointermove = event => {
    const box = plot.getBoundingClientRect();
    const distance = each => Math.abs(x(each[0]) - (event.clientX - box.left) * width / box.width);
    point(points.reduce((best, each) => (distance(each) < distance(best) ? each : best)));
  };
  plot.onpointerleave = () => point(points.at(-1));
  point(points.at(-1));
  return element("div", "card", element("div", "spread", element("h2", "", title), reading), plot);
}

function gauge(text, share, isAlarming = false) {
  const level = element("div");
  level.style.width = `${100 * Math.min(1, share)}%`;
  return element("td", isAlarming ? "bad" : "", text, element("div", "bar", level));
}

function nodeRow(node, job) {
  const work = [];
  if (node.lanes.length) work.push(`${counted(node.lanes.length, "lane")} on ${node.device}`);
  if (node.shards) work.push(`${counted(node.shards, "shard")}, ${counted(node.table_rows, "row")}`);
  const isSilent = node.silent_seconds > 3;
  const used = 1 - node.memory_left / node.memory_limit;
  return element(
    "tr", "",
    element("td", "", node.name, node.name === job.slowest ? element("span", "pill warn", "slowest") : "",
            element("small", "", `${node.host}, pid ${node.pid}`)),
    element("td", isSilent ? "bad" : "", isSilent ? `silent for ${duration(node.silent_seconds)}` : node.state),
    element("td", "", work[0] ?? "", element("small", "", work[1] ?? "")),
    element("td", "number", node.lanes.length ? whole(node.examples_per_second) : ""),
    ...(node.cores ? [
      gauge(`${whole(100 * node.busy)}%`, node.busy),
      gauge(`${node.cores_used.toFixed(1)} of ${node.cores}`, node.cores_used / node.cores),
      gauge(`${bytes(node.memory_bytes)}, ${bytes(node.memory_left)} free`, used, used > 0.9),
    ] : [element("td"), element("td"), element("td")]));
}

function tableRow(table) {
  const cells = [whole(table.rows), bytes(table.bytes), whole(table.spilled_rows), whole(table.admissions), whole(table.evictions),
    table.hit_rate === null ? "" : `${(100 * table.hit_rate).toFixed(1)}%`];
  return element("tr", "", element("td", "", table.name), ...cells.map(text => element("td", "number", text)));
}

const entry = (name, value) => element("div", "", element("dt", "", name), element("dd", "", value));
const remark = text => element("tr", "", Object.assign(element("td", "muted", text), {colSpan: 3}));

function tiles(job) {
  const {results, checkpoints, now, live} = job.history;
  const found = Object.keys(RESULTS).filter(name => name in results)
    .map(name => entry(`Evaluation ${RESULTS[name]}`, figure(results[name])));
  if (!found.length && job.examples_per_second) {
    found.push(entry("Examples a second", whole(job.examples_per_second)), entry("Training loss", figure(job.loss ?? NaN)));
    if (job.auc) found.push(entry("Training AUC", figure(job.auc)));
  }
  if (job.pass) found.push(entry("Pass", job.pass));
  const last = checkpoints.at(-1);
  const saved = !last ? "none" : live && last.time ? `${duration(now - last.time)} ago` : `step ${whole(last.step)}`;
  return [...found, entry("Examples", whole(job.examples)), entry("Recoveries", whole(job.recoveries)), entry("Last checkpoint", saved)];
}

function notice(text, tone) {
  Object.assign(byId("notice"), {textContent: text, className: `notice ${tone}`, hidden: !text});
}

function showState(state, tone) {
  Object.assign(byId("state"), {textContent: state, className: `pill ${tone}`});
}

function show(job) {
  const {history} = job;
  const share = job.steps ? job.step / job.steps : 0;
  document.title = `${job.state === "training" ? `${Math.floor(100 * share)}%` : job.state} · Flotilla`;
  showState(job.state, TONES[job.state] ?? "muted");
  fill("output", history.output);
  const alarm = history.lines.findLast(line => line.alarming)?.text;
  if (job.state === "failed") notice(alarm, "bad");
  else if (job.state === "recovering") notice(`Waiting for ${job.waiting_for || "the nodes to regroup"}${alarm ? ` (${alarm})` : ""}`, "warn");
  else notice(history.live && job.waiting_for ? `Waiting for ${job.waiting_for}` : "", "warn");

  fill("step", job.steps || job.step ? `Step ${whole(job.step)}${job.steps ? ` of ${whole(job.steps)}` : ""}` : "No step yet");
  const spent = duration(history.now - history.started_at);
  const isMoving = job.state === "training" && job.examples_per_second && !job.waiting_for;
  fill("left", !history.live ? `Ended after ${spent}` : `${spent} so far${isMoving ? `, ${duration(job.seconds_left)} left` : ""}`);
  byId("progress").value = share;
  fill("tiles", ...tiles(job));
  if (!byId("charts").matches(":hover")) {
    fill("charts", ...CURVES.filter(([name]) => history.curves[name]).map(([name, title]) => chart(name, title, history.curves[name], job)));
  }

  // In a large cluster those that need a look come first.
  const byName = (a, b) => a.name.localeCompare(b.name, "en", {numeric: true});
  const urgency = node => (job.nodes.length > 12) * (2 * (node.silent_seconds > 3) + (node.name === job.slowest));
  const nodes = [...job.nodes].sort((a, b) => urgency(b) - urgency(a) || byName(a, b));
  fill("nodes", ...nodes.slice(0, MOST_NODES).map(node => nodeRow(node, job)),
       ...(nodes.length > MOST_NODES ? [remark(`and ${whole(nodes.length - MOST_NODES)} more`)] : nodes.length ? [] : [remark("None is here")]));

  byId("tables-card").hidden = !job.tables.length;
  fill("tables", ...[...job.tables].sort((a, b) => b.rows - a.rows).slice(0, MOST_NODES).map(tableRow));

  fill("events", ...[...history.lines].reverse().map(line =>
    element("li", "", element("time", "", clock(line.time)), element("span", line.alarming ? "warn" : "", line.text))));
  const checkpoints = history.checkpoints.slice(-5).reverse().map(mark =>
    element("tr", "", element("td", "", `step ${whole(mark.step)}`), element("td", "number", bytes(mark.bytes)),
            element("td", "number muted", mark.time ? clock(mark.time) : "earlier")));
  fill("checkpoints", ...(checkpoints.length ? checkpoints : [remark("None has been taken")]));
  fill("facts", ...history.facts.map(([name, text]) => entry(name, text)));
  fill("footer", `Flotilla ${history.version}, as of ${new Date(1000 * history.now).toLocaleString("en-GB")}. ` +
       "Training AUC is of a sample of the examples, scored before they were trained on. " +
       "Green ticks are checkpoints, and dashed lines recoveries.");
}

async function refresh() {
  try {
    // An address with a password in it cannot be fetched from.
    const reply = await fetch(new URL("status.json", location.origin + location.pathname), {signal: AbortSignal.timeout(5000)});
    show(await reply.json());
  } catch {
    showState("out of date", "muted");
    notice("The scheduler does not answer, or no longer leads. If the job has ended, report.html in its output folder has the rest.", "warn");
  }
  setTimeout(refresh, 1000);
}

const first = JSON.parse(byId("data").textContent);
show(first);
if (first.history.live) setTimeout(refresh, 1000);
