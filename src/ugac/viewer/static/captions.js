// The page's words and numbers. All of them are set as text, never as markup.

export const byId = (id) => document.getElementById(id);

const number = (value) => String(Number.isInteger(value) ? value : +value.toPrecision(5));
const rough = (value) => String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3));
const percent = (share) => `${+(100 * share).toFixed(1)}%`;

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function list(id, notes) {
  byId(id).replaceChildren(...notes.map(([text, tone]) => element("p", text, tone)));
  byId(id).hidden = !notes.length;
}

export function showError(message) {
  Object.assign(byId("error"), { textContent: message, hidden: !message });
}

export function showModel(model) {
  byId("model").textContent = `A: ${model.domains[0]}\nB: ${model.domains[1]}`;
  document.querySelector("h1").append(` · ${model.method}`);
  list("cautions", model.cautions.map((sentence) => [sentence, "caution"]));
  byId("directions").hidden = !model.two_way;
  byId("sigma").hidden = !model.has_sigma;
  byId("interval").hidden = !model.coverage;
  byId("calibration").textContent = model.coverage ? "calibrated" : "uncalibrated";
  byId("calibration").classList.add(model.coverage ? "good" : "caution");
  for (const [kind, { title, strengths }] of Object.entries(model.damage)) {
    byId("kind").add(new Option(title, kind));
    byId("level").max = strengths.length;
  }
}

export function showNotes(model, frame) {
  const notes = [];
  if (frame?.flagged) {
    const advice = "Check the direction, the contrast and the image's quality.";
    const subject = frame.level ? "The damaged input" : "This file";
    notes.push([`${subject} is unlike the training images. ${frame.level ? "" : advice}`, "bad"]);
  }
  if (!model.has_sigma) {
    notes.push(["This model has no σ. It gains one from ugac calibrate."]);
  } else if (!model.coverage) {
    notes.push(["σ is not calibrated, and may understate the error. See ugac calibrate.", "caution"]);
  }
  if (frame && String(frame.window) !== String(frame.shape.slice(1))) {
    notes.push([
      `This image is shown through a window of ${frame.window.join("×")} pixels. The window is ` +
        "translated by itself, so it can differ from the download, which holds the whole image.",
    ]);
  }
  list("notes", notes);
}

export function showFrame(model, frame) {
  const [depth, height, width] = frame.shape;
  const size = frame.shape.slice(depth > 1 ? 0 : 1).join("×");
  const { measure, strengths } = model.damage[frame.kind];
  const captions = {
    z: `${frame.z + 1} of ${depth}`,
    top: `rows ${frame.top}–${frame.top + frame.window[0] - 1} of ${height}`,
    left: `columns ${frame.left}–${frame.left + frame.window[1] - 1} of ${width}`,
    level: frame.level ? `level ${frame.level}: ${measure} ${strengths[frame.level - 1]}` : "no damage",
  };
  for (const [id, text] of Object.entries(captions)) byId(id).nextElementSibling.textContent = text;
  byId("about").textContent = `${frame.format}, ${size}${frame.level ? ", damaged" : ""}`;
  for (const [name, [low, high]] of Object.entries(frame.ranges)) {
    byId(name).querySelector(".low").textContent = rough(low);
    byId(name).querySelector(".high").textContent = rough(high);
  }
  showMeasures(frame);
}

function showMeasures(frame) {
  const moved = (name) => (frame.level ? `${percent(frame.moved[name])} of its range` : "–");
  const measures = [
    ["Input moved by (RMS)", moved("input")],
    ["Translation moved by (RMS)", moved("image")],
  ];
  if (frame.maps.sigma) {
    const before = frame.level ? `${rough(frame.clean_mean_sigma)} → ` : "";
    measures.push(["Mean σ", before + rough(frame.mean_sigma)]);
  }
  if (frame.unfamiliarity !== null) {
    const verdict = `${frame.unfamiliarity.toFixed(2)}, ${frame.flagged ? "flagged" : "familiar"}`;
    measures.push(["Unfamiliarity (flagged above 1)", verdict, frame.flagged ? "bad" : "good"]);
  }
  byId("measures").replaceChildren(
    ...measures.map(([title, value, tone]) => {
      const box = element("div", "");
      box.append(element("dt", title), element("dd", value, tone));
      return box;
    }),
  );
}

export function showReadout(model, frame, cursor) {
  const at = (name) => {
    if (!cursor || !frame.maps[name]) return [];
    const start = (cursor[0] * frame.window[1] + cursor[1]) * frame.channels[name];
    return Array.from(frame.maps[name].subarray(start, start + frame.channels[name]), number);
  };
  for (const name of Object.keys(frame.ranges)) {
    byId(name).querySelector(".legend output").textContent = at(name).join(", ");
  }
  const upper = at("upper");
  const ends = at("lower").map((low, channel) => `${low} to ${upper[channel]}`).join(", ");
  byId("interval").textContent = ends && `${percent(model.coverage)} interval: ${ends}`;
  byId("position").textContent = cursor
    ? `row ${frame.top + cursor[0]}, column ${frame.left + cursor[1]}`
    : "";
}
