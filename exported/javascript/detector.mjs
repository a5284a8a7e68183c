// Runs a muntin model in onnxruntime-node or onnxruntime-web, whichever `ort` is.

const KEY_BY_OUTPUT = { boxes: "box", scores: "score", labels: "label" };
const [GRAPH, METADATA, INITIALIZER, NAME, RAW_DATA] = [7, 14, 5, 8, 9]; // Field numbers of ONNX's protobuf.
const decodeText = (bytes) => new TextDecoder().decode(bytes);

/**
 * Returns a function from upright RGB bytes, a width and a height to detections, as `muntin predict` prints them.
 * Its fourth argument replaces the stored thresholds: one number for all classes, or some by class name.
 * Its property `metadata` holds the model's metadata.
 */
export async function load(ort, modelBytes) {
  const metadata = readMetadata(modelBytes);
  if (metadata.network) throw new Error("This file holds only the network. Export it without --network-only.");
  const { classes } = metadata;
  const { patchedBytes, storedThresholds } = exposeThresholdsInput(modelBytes);
  const session = await ort.InferenceSession.create(patchedBytes, { logSeverityLevel: 4 });
  return Object.assign(detect, { metadata });

  async function detect(rgb, width, height, thresholds = {}) {
    const entries = typeof thresholds === "number" ? classes.map((name) => [name, thresholds]) : Object.entries(thresholds);
    const overrides = new Map(entries);
    for (const name of overrides.keys()) {
      if (!classes.includes(name)) throw new Error(`The model has no class ${name}.`);
    }
    const outputs = await session.run({
      image: new ort.Tensor("uint8", rgb, [height, width, 3]),
      thresholds: new ort.Tensor("float32", storedThresholds.map((stored, label) => overrides.get(classes[label]) ?? stored)),
    });
    const detections = Array.from(outputs.scores.data, () => ({}));
    for (const [name, { data, dims }] of Object.entries(outputs)) {
      const rows = reshape(Array.from(data, Number), dims);
      for (const [index, row] of rows.entries()) detections[index][KEY_BY_OUTPUT[name] ?? name] = row;
    }
    return detections.map((detection) => ({ ...detection, label: classes[detection.label] }));
  }
}

/** These runtimes hide an input that has a default, which is an initializer of its name. This renames it in a copy. */
function exposeThresholdsInput(modelBytes) {
  const patchedBytes = new Uint8Array(modelBytes);
  const [graph] = findFields(patchedBytes, GRAPH);
  for (const initializer of findFields(graph, INITIALIZER)) {
    const [name] = findFields(initializer, NAME);
    if (decodeText(name) !== "thresholds") continue;
    name[0] = "_".charCodeAt(0);
    const [values] = findFields(initializer, RAW_DATA);
    return { patchedBytes, storedThresholds: new Float32Array(values.slice().buffer) };
  }
  throw new Error("This model has no `thresholds` input. Export it again.");
}

function reshape(numbers, [rowCount, ...rowShape]) {
  if (!rowShape.length) return numbers;
  const rowSize = numbers.length / rowCount;
  return Array.from({ length: rowCount }, (_, row) => reshape(numbers.slice(row * rowSize, (row + 1) * rowSize), rowShape));
}

/** Neither package exposes a file's metadata, whose entries each have a key (field 1) and a value (field 2). */
function readMetadata(modelBytes) {
  for (const entry of findFields(modelBytes, METADATA)) {
    const [key] = findFields(entry, 1);
    const [value] = findFields(entry, 2);
    if (decodeText(key) === "muntin") return JSON.parse(decodeText(value));
  }
  throw new Error("This file is not a muntin model, or is truncated. Use a run's model.onnx.");
}

/** Yields the complete length-delimited fields of a protobuf message that have `fieldNumber`. */
function* findFields(bytes, fieldNumber) {
  let offset = 0;
  function readVarint() {
    let value = 0;
    for (let factor = 1; offset < bytes.length; factor *= 128) {
      value += (bytes[offset] & 127) * factor;
      if (bytes[offset++] < 128) break;
    }
    return value;
  }
  while (offset < bytes.length) {
    const tag = readVarint();
    const length = readVarint();
    if ((tag & 7) !== 2) continue;
    const start = offset;
    offset += length;
    if (tag >> 3 === fieldNumber && offset <= bytes.length) yield bytes.subarray(start, offset);
  }
}
