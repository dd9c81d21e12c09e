// Connects the controls to the server and the panes.

import * as captions from "./captions.js";
import { listenForFiles } from "./drops.js";
import { Panes } from "./panes.js";
import * as server from "./server.js";
import { Windows } from "./windows.js";

const { byId } = captions;
const SETTLING_MILLISECONDS = 120; // after a move, before its view is asked for

const figures = [...document.querySelectorAll("figure")];
for (const figure of figures) figure.append(byId("pane").content.cloneNode(true));
const windows = new Windows(figures, refresh);
const panes = new Panes(figures, {
  onMove,
  onCursor,
  onShiftDrag: (figure, x, y) => windows.drag(figure, x, y),
  onFailure: (error) => fail(error, refresh),
});

let model;
let mostUploadedBytes;
let choices; // what the controls stand at; the server fills in the plane and the slice
let shown = null; // the view on screen, and what was asked for it
let unlimited = false;
let cursor = null;
let settling = null;

/** Return a call that runs a task, or, if that is under way, has it run once more afterwards. */
function oneAtATime(task, onIdle = () => {}) {
  let [running, again] = [false, false];
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await task();
    }
    running = false;
    onIdle();
  };
}

const fail = (error, retry) => captions.showError(error.message, retry);

function wanted() {
  const { slices, ...others } = choices;
  return { ...others, z: slices[choices.plane], ...panes.edges, unlimited };
}

const subject = ({ file, reverse, frame, plane }) => String([file, reverse, frame, plane]);

// One view at a time, so that none overtakes a newer one and no queue builds up.
const update = oneAtATime(
  async () => {
    const asked = wanted();
    try {
      const view = await server.getView(asked);
      if (subject(asked) === subject(choices)) await present(view, asked);
    } catch (error) {
      if (subject(asked) !== subject(choices)) return;
      withdraw();
      fail(error, refresh);
    }
  },
  () => (document.body.ariaBusy = String(settling !== null)),
);

function refresh() {
  if (byId("file").disabled) return;
  sessionStorage[location.pathname] = JSON.stringify({ choices, edges: panes.edges, shares: windows.shares });
  document.body.ariaBusy = "true";
  update();
}

async function present(view, asked) {
  const addresses = {};
  for (const figure of figures.filter(({ id }) => id in view.ranges)) {
    const isMade = figure.id !== "target" && (figure.id !== "input" || asked.level);
    const version = isMade ? view.translated : undefined;
    addresses[figure.id] = server.tileAddress(view, { layer: figure.id, ...windows.of(figure), version });
  }
  byId("stage").hidden = false;
  await panes.show(view, addresses);
  if (subject(asked) !== subject(choices)) return;
  shown = { view, asked };
  if (byId("retry").onclick === refresh) captions.showError("");
  if (!view.missing) unlimited = false;

  choices.plane = view.plane;
  if (choices.slices[view.plane] === asked.z) choices.slices[view.plane] = view.z; // unless it moved on
  if (byId("plane").textContent !== view.planes.join("")) {
    byId("plane").replaceChildren(...view.planes.map((name) => new Option(name)));
  }
  byId("plane").value = view.plane;
  Object.assign(byId("z"), { max: view.shape[0] - 1, value: choices.slices[view.plane] });
  Object.assign(byId("frame"), { max: view.frames - 1, value: choices.frame });
  byId("slices").hidden = view.planes.length === 1;
  byId("frames").hidden = view.frames === 1;
  byId("download").disabled = byId("download").ariaBusy === "true";
  const isBehind = String([asked.kind, asked.level, view.z]) !== String([choices.kind, choices.level, wanted().z]);
  byId("stage").classList.toggle("outdated", isBehind);
  captions.showSliders(model);
  captions.showWarnings(model, view, asked);
  captions.showView(model, view, { ...asked, unlimited });
  windows.show(view.ranges);
  readOut();
  if (view.missing && !view.paused) update();
}

/** Take the pictures away, which are not those of the choices. */
function withdraw() {
  shown = null;
  panes.clear();
  byId("stage").hidden = byId("download").disabled = true;
  captions.showWarnings(model, null);
}

function choose(changes) {
  Object.assign(choices, changes);
  captions.showSliders(model);
  byId("stage").classList.add("outdated");
  refresh();
}

/** Choose another file or direction; until it is shown, there is nothing to download. */
function open(changes) {
  unlimited = false;
  byId("download").disabled = true;
  captions.showError("");
  choose(changes);
}

function openFile(file) {
  byId("file").value = file;
  panes.showAllNext();
  open({ file, frame: 0, plane: undefined, slices: {} });
}

function onMove() {
  document.body.ariaBusy = "true";
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    refresh();
  }, SETTLING_MILLISECONDS);
}

const readOut = oneAtATime(async () => {
  const at = shown && cursor;
  // If this fails, the file has changed or the server is gone, which the next view tells.
  const values = at ? await server.getValues(shown.view, at).catch(() => null) : {};
  captions.showReadout(model, values && at, values ?? {});
});

function onCursor(pixel) {
  if (String(pixel) === String(cursor)) return;
  cursor = pixel;
  readOut();
}

/** Run a slow task with its button switched off, and offer to repeat it if it fails. */
async function attempt(button, task) {
  Object.assign(button, { disabled: true, ariaBusy: "true" });
  captions.showError("");
  await task().catch((error) => fail(error, () => attempt(button, task)));
  Object.assign(button, { disabled: button.id === "download" && !shown, ariaBusy: "false" });
  byId("status").textContent = "";
}

async function download() {
  if (!shown) return;
  byId("status").textContent = "Translating the whole file for the download…";
  try {
    const href = await server.prepareResult({ ...shown.asked, stamp: shown.view.stamp });
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  } finally {
    refresh(); // the file may have changed
  }
}

async function listFiles() {
  const { names, most_uploaded_bytes } = await server.getFiles();
  mostUploadedBytes = most_uploaded_bytes;
  byId("limit").textContent = `${mostUploadedBytes / 1e9} GB`;
  byId("file").replaceChildren();
  names.forEach((name, index) => byId("file").add(new Option(name, index)));
  byId("file").disabled = !names.length;
  byId("empty").hidden = names.length > 0;
}

async function addFiles(files) {
  if (files.reduce((sum, file) => sum + file.size, 0) > mostUploadedBytes) {
    const limit = byId("limit").textContent;
    throw new Error(`These files are past the limit of ${limit}. Name them on the command line of ugac view.`);
  }
  const first = await server.upload(files, (file) => (byId("status").textContent = `Reading ${file.name}…`));
  await listFiles();
  openFile(first);
}

function listen() {
  const on = (id, type, action) => byId(id).addEventListener(type, ({ target }) => action(target.value));
  on("file", "change", (value) => openFile(+value));
  on("reverse", "change", (value) => open({ reverse: value === "true" }));
  on("frame", "input", (value) => choose({ frame: +value }));
  on("z", "input", (value) => choose({ slices: { ...choices.slices, [choices.plane]: +value } }));
  on("kind", "change", (kind) => choose({ kind }));
  on("level", "input", (value) => choose({ level: +value }));
  on("plane", "change", (plane) => {
    panes.showAllNext();
    choose({ plane });
  });
  on("unlimited", "click", () => {
    unlimited = !unlimited;
    refresh();
  });
  on("fit", "click", () => panes.fit());
  on("actual", "click", () => panes.actualSize());
  on("download", "click", () => attempt(byId("download"), download));
  listenForFiles((files) => attempt(byId("pick"), () => addFiles(files)));
  addEventListener("focus", refresh); // the file may have changed meanwhile
}

async function start() {
  [model] = await Promise.all([server.getModel(), listFiles()]);
  captions.showModel(model);
  captions.showWarnings(model, null);
  const kept = JSON.parse(sessionStorage[location.pathname] ?? "{}");
  choices = kept.choices ?? { file: 0, reverse: model.reverse, frame: 0, slices: {}, kind: byId("kind").value, level: 0 };
  panes.edges = kept.edges ?? {};
  windows.shares = kept.shares ?? {};
  for (const id of ["file", "reverse", "kind", "level"]) byId(id).value = choices[id];
  listen();
  if (byId("file").disabled) document.body.ariaBusy = "false";
  else open({});
}

await start().catch((error) => fail(error, () => location.reload()));
