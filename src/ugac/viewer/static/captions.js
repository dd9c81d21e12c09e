// The page's words and numbers. All of them are set as text, never as markup.

export const byId = (id) => document.getElementById(id);
export const rough = (value) => String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3));

const number = (value) => String(Number.isInteger(value) ? value : +value.toPrecision(5));
const percent = (share) => `${+(100 * share).toFixed(1)}%`;
const count = (value) => value.toLocaleString("en");
const part = (id, selector) => byId(id).querySelector(selector);

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function list(id, notes) {
  byId(id).replaceChildren(...notes.map(([text, tone]) => element("p", text, tone)));
  byId(id).hidden = !notes.length;
}

const domainName = (model, index) => model.domains[index].name || "AB"[index];

/** Show a message, or none. `retry` is what its button does, if it has one. */
export function showError(message, retry = null) {
  Object.assign(byId("retry"), { hidden: !retry, onclick: retry });
  byId("error").textContent = message;
  byId("failure").hidden = !message;
}

export function showModel(model) {
  const domains = model.domains.map(({ name, holds }, index) => `${"AB"[index]}${name && ` is ${name}`}: ${holds}`);
  byId("model").textContent = domains.join("\n");
  document.querySelector("h1").append(element("small", `Model ${model.name}`));
  const [a, b] = [0, 1].map((index) => domainName(model, index));
  byId("reverse").add(new Option(`${a} → ${b}`, false));
  if (model.two_way) byId("reverse").add(new Option(`${b} → ${a}`, true));
  byId("reverse").disabled = !model.two_way;
  part("sigma", ".scale").style.backgroundImage = `linear-gradient(90deg, ${model.heat.map((rgb) => `rgb(${rgb})`)})`;
  for (const [kind, { title }] of Object.entries(model.damage)) byId("kind").add(new Option(title, kind));
  byId("level").max = model.levels.length - 1;
  byId("stage").classList.toggle("intervals", model.coverage !== null);

  if (!model.has_sigma) {
    list("notes", [["This model does not estimate its uncertainty. ugac calibrate adds that, from a few true pairs."]]);
  } else if (!model.calibrated) {
    const text = "σ estimates each pixel's error. It is not calibrated, and may be too low. ugac calibrate corrects it with a few true pairs.";
    list("notes", [[text, "caution"]]);
  }
}

/** List, above the pictures, all that should lessen trust in them. */
export function showWarnings(model, view, { reverse } = {}) {
  const warnings = [];
  if (view?.flagged_undamaged) {
    const source = domainName(model, +reverse);
    const advice = "Check the direction, the contrast and the image's quality.";
    warnings.push([`This file is unlike the training images of ${source}, so do not trust its translation or σ. ${advice}`, "bad"]);
  } else if (view?.flagged) {
    warnings.push(["With this damage, the file as a whole is unlike the training images, and would be flagged.", "bad"]);
  }
  const cautions = [...(view?.warnings ?? []), ...model.cautions];
  list("warnings", [...warnings, ...cautions.map((text) => [text, "caution"])]);
}

/** Write out where the sliders stand, without waiting for the pictures. */
export function showSliders(model) {
  const [z, frame, level] = ["z", "frame", "level"].map(byId);
  const { measure, strengths } = model.damage[byId("kind").value];
  z.nextElementSibling.textContent = `slice ${+z.value + 1} of ${+z.max + 1}`;
  frame.nextElementSibling.textContent = `${+frame.value + 1} of ${+frame.max + 1}`;
  level.nextElementSibling.textContent = +level.value
    ? `${model.levels[level.value]} damage (${measure}: ${strengths[level.value - 1]})`
    : "no damage";
}

export function showView(model, view, { reverse, level, unlimited }) {
  const size = view.shape.slice(view.planes.length > 1 ? 0 : 1).join("×");
  const captions = {
    input: `${level ? "damaged, " : ""}${view.format}, ${size}`,
    image: `synthetic ${domainName(model, +!reverse)}`,
    target: view.target,
  };
  for (const [id, text] of Object.entries(captions)) part(id, "figcaption span").textContent = text;
  showBadge(model, view);
  showProgress(view, unlimited);
  showMeasures(view, level);
}

function showBadge({ calibrated, coverage }, { flagged }) {
  const usual = [calibrated ? "calibrated" : "not calibrated", coverage ? "good" : "caution"];
  const [textContent, tone] = flagged ? ["unreliable here", "bad"] : usual;
  Object.assign(part("sigma", ".badge"), { textContent, className: `badge ${tone}` });
}

function showProgress({ missing, in_view, paused }, unlimited) {
  byId("progress").hidden = !missing;
  part("progress", "p").textContent = paused
    ? `${count(missing)} tiles in view are not translated yet, and are striped. Zoom in, and they are translated as you go.`
    : `Translating: ${count(in_view - missing)} of ${count(in_view)} tiles in view are done. The others are striped.`;
  Object.assign(byId("unlimited"), { hidden: !paused && !unlimited, textContent: paused ? "Translate them all" : "Pause" });
}

function showMeasures({ measures, unfamiliarity, flagged }, damaged) {
  const rows = [];
  if (unfamiliarity !== null) {
    const title = `Out-of-distribution score of the ${damaged ? "damaged " : ""}file`;
    const verdict = `${unfamiliarity.toFixed(2)}, ${flagged ? "flagged (above 1)" : "not flagged (up to 1)"}`;
    rows.push([title, verdict, flagged ? "bad" : ""]);
  }
  if (measures?.mean_sigma !== undefined) {
    const before = damaged ? `${rough(measures.clean_mean_sigma)} undamaged, now ` : "";
    rows.push(["Mean σ in view", before + rough(measures.mean_sigma)]);
  }
  if (damaged && measures?.empty) {
    rows.push(["Effect of the damage in view", "Not measured: this view is empty"]);
  } else if (measures?.moved) {
    rows.push(["Change of the input in view (RMS)", `${percent(measures.moved.input)} of its range`]);
    rows.push(["Change of the translation in view (RMS)", `${percent(measures.moved.image)} of its range`]);
  }
  byId("measures").replaceChildren(
    ...rows.map(([title, value, tone]) => {
      const box = element("div", "");
      box.append(element("dt", title), element("dd", value, tone));
      return box;
    }),
  );
}

/** `values` has each layer's channels at the cursor, or the reason why it has none. */
export function showReadout(model, cursor, values) {
  const text = (value = "") => (Array.isArray(value) ? value.map(number).join(", ") : value);
  for (const { id } of document.querySelectorAll("figure")) part(id, ".value").textContent = text(values[id]);
  const ends = Array.isArray(values.lower)
    ? values.lower.map((low, channel) => `${number(low)} to ${number(values.upper[channel])}`)
    : null;
  part("image", ".interval").textContent = ends ? `${percent(model.coverage)} interval: ${ends.join(", ")}` : "";
  byId("position").textContent = cursor ? `row ${cursor[0]}, column ${cursor[1]}` : "";
}
