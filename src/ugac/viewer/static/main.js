// Connects the controls to the server and the panes.

import { byId, showError, showFrame, showModel, showNotes, showReadout } from "./captions.js";
import { Panes } from "./panes.js";
import { getFiles, getFrame, getModel, prepareResult, upload } from "./server.js";

const model = await getModel();
showModel(model);
showNotes(model, null);
const panes = new Panes(
  [...document.querySelectorAll("figure:not([hidden])")],
  model.heat,
  (frame, cursor) => showReadout(model, frame, cursor),
);

let place = {}; // `z`, `top` and `left`; the server centres what is missing
let mostUploadedBytes = 0;
let fetching = false;

const subject = () => ({ file: byId("file").value, reverse: byId("reverse").value });
const wanted = () => ({ ...subject(), ...place, kind: byId("kind").value, level: byId("level").value });
const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** Fetch one frame at a time, so that none overtakes a newer one and no queue builds up. */
async function refresh() {
  if (fetching) return;
  fetching = true;
  byId("stage").ariaBusy = "true";
  byId("status").textContent = "Translating…";
  let asked;
  do {
    asked = wanted();
    const about = subject();
    const answer = await getFrame(asked).catch((error) => error);
    if (same(about, subject())) present(answer, same(asked, wanted()));
  } while (!same(asked, wanted()));
  byId("status").textContent = "";
  byId("stage").ariaBusy = "false";
  fetching = false;
}

function present(answer, isLatest) {
  const frame = answer instanceof Error ? null : answer;
  showError(frame ? "" : answer.message);
  showNotes(model, frame);
  byId("stage").hidden = byId("download").disabled = !frame;
  if (!frame) return;
  const [depth, height, width] = frame.shape;
  const lasts = { z: depth - 1, top: height - frame.window[0], left: width - frame.window[1] };
  for (const [id, last] of Object.entries(lasts)) {
    byId(id).max = last;
    byId(id).parentElement.hidden = !last;
    if (isLatest) byId(id).value = frame[id]; // or it would jump back under the user's hand
  }
  showFrame(model, frame);
  panes.show(frame);
}

async function listFiles(chosen) {
  const { names, most_uploaded_bytes } = await getFiles();
  mostUploadedBytes = most_uploaded_bytes;
  byId("limit").textContent = `${mostUploadedBytes / 1e9} GB`;
  byId("pick").title = `Or drop them on the page: up to ${byId("limit").textContent} in all`;
  byId("file").replaceChildren();
  names.forEach((name, index) => byId("file").add(new Option(name, index, false, index === chosen)));
  byId("file").disabled = !names.length;
  byId("empty").hidden = names.length > 0;
  if (names.length) openFile();
}

function openFile() {
  place = {};
  refresh();
}

/** Run a slow task with its button switched off, and show what goes wrong. */
async function attempt(button, task) {
  button.disabled = true;
  showError("");
  await task().catch((error) => showError(error.message));
  button.disabled = false;
  if (!fetching) byId("status").textContent = "";
}

function addFiles(files) {
  if (!files.length) return;
  attempt(byId("pick"), async () => {
    if (files.reduce((sum, file) => sum + file.size, 0) > mostUploadedBytes) {
      const limit = byId("limit").textContent;
      throw new Error(`That is past the limit of ${limit}. Give it to ugac view as INPUT.`);
    }
    const announce = (file) => (byId("status").textContent = `Reading ${file.name}…`);
    await listFiles(await upload(files, announce));
  });
}

byId("file").addEventListener("change", openFile);
for (const id of ["reverse", "kind", "level"]) byId(id).addEventListener("input", refresh);
for (const id of ["z", "top", "left"]) {
  byId(id).addEventListener("input", () => {
    place[id] = byId(id).value;
    refresh();
  });
}

byId("download").addEventListener("click", () =>
  attempt(byId("download"), async () => {
    byId("status").textContent = "Translating the whole file…";
    const href = await prepareResult(subject());
    Object.assign(document.createElement("a"), { href, download: "" }).click();
  }),
);

byId("pick").addEventListener("click", () => byId("picker").click());
byId("picker").addEventListener("change", ({ target }) => {
  addFiles([...target.files]);
  target.value = "";
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
  });
}
document.addEventListener("drop", ({ dataTransfer }) => {
  if ([...dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
    showError("A folder cannot be dropped. Drop its files, or give it to ugac view as INPUT.");
  } else {
    addFiles([...dataTransfer.files]);
  }
});

await listFiles(0);
