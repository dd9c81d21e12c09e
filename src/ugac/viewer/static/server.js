// Requests to the viewer's server. Addresses are relative, so each carries the page's token.

async function ask(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The viewer does not answer. If it has stopped, run ugac view again.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The viewer failed (status ${response.status}). See its terminal.`);
}

export const getModel = async () => (await ask("model")).json();
export const getFiles = async () => (await ask("files")).json();

/** Return the header that `encode_frame` wrote, with its `maps`. */
export async function getFrame({ file, ...query }) {
  const response = await ask(`files/${file}/frame?${new URLSearchParams(query)}`);
  const bytes = await response.arrayBuffer();
  let offset = 4 + new DataView(bytes).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(4, offset)));
  const [height, width] = header.window;
  const maps = {};
  for (const [name, channels] of Object.entries(header.channels)) {
    maps[name] = new Float32Array(bytes, offset, height * width * channels);
    offset += maps[name].byteLength;
  }
  return { ...header, maps };
}

/** Send files that belong together, and return the index of their first image. */
export async function upload(files, onFile) {
  const drop = `drops/${crypto.getRandomValues(new Uint32Array(1))[0]}`;
  for (const file of files) {
    onFile(file);
    await ask(`${drop}?${new URLSearchParams({ name: file.name })}`, { method: "PUT", body: file });
  }
  return (await (await ask(drop, { method: "POST" })).json()).first;
}

/** Have a whole file translated, and return the address of the result. */
export async function prepareResult({ file, reverse }) {
  const address = `files/${file}/result?reverse=${reverse}`;
  await ask(address, { method: "POST" });
  return address;
}
