// Files that are dropped on the page, or picked with its button.

import { byId, showError } from "./captions.js";

/** Call `onFiles` with the files that arrive together. */
export function listenForFiles(onFiles) {
  byId("pick").addEventListener("click", () => byId("picker").click());
  byId("picker").addEventListener("change", ({ target }) => {
    if (target.files.length) onFiles([...target.files]);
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
      showError("A folder cannot be dropped. Drop its files, or name it on the command line of ugac view.");
    } else if (dataTransfer.files.length) {
      onFiles([...dataTransfer.files]);
    }
  });
}
