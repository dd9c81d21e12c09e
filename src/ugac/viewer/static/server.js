// Requests to the viewer's server. Addresses are relative, so each carries the page's token.

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value !== undefined));

async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The viewer does not answer. If it has stopped, run ugac view again.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The viewer failed (status ${response.status}). See its terminal.`);
}

const ask = async (address, options) => (await request(address, options)).json();

/** Return an error that tells why a tile did not load, which an image element does not. */
export const failureOf = (address) =>
  request(address).then(
    () => new Error("Some pictures could not be loaded."),
    (error) => error,
  );

export const getModel = () => ask("model");
export const getFiles = () => ask("files");

/** Have some of a view translated, and return the description that `Scene.look` gives. */
export const getView = ({ file, ...view }) => ask(`files/${file}/view?${query(view)}`);

export const getValues = ({ key, plane, z }, [row, column]) =>
  ask(`pictures/${key}/values?${query({ plane, z, row, column })}`);

/** Return the address of a layer's tiles, which lacks only their place. */
export const tileAddress = ({ key, plane, z }, options) =>
  `pictures/${key}/tile?${query({ plane, z, ...options })}`;

/** Send files that belong together, and return the index of their first image. */
export async function upload(files, onFile) {
  const drop = `drops/${(await ask("drops", { method: "POST" })).drop}`;
  for (const file of files) {
    onFile(file);
    await ask(`${drop}?${query({ name: file.name })}`, { method: "PUT", body: file });
  }
  return (await ask(drop, { method: "POST" })).first;
}

/** Have a whole file translated, and return the address of the result. */
export async function prepareResult({ file, reverse, stamp }) {
  const address = `files/${file}/result?${query({ reverse, stamp })}`;
  await ask(address, { method: "POST" });
  return address;
}
