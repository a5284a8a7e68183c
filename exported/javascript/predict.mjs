// Usage: node predict.mjs MODEL IMAGE [MIN_SCORE]
import { readFile } from "node:fs/promises";
import sharp from "sharp";
import { load } from "./detector.mjs";
import { extractOrientation, getUprightTransform } from "./orientation.mjs";

process.env.ORT_DISABLE_TELEMETRY = "1"; // It must be set before onnxruntime loads.
const ort = await import("onnxruntime-node");

async function readUprightRgb(path) {
  const { orientation, parts } = extractOrientation(await readFile(path));
  const image = sharp(Buffer.concat(parts), { autoOrient: true, ignoreIcc: true });
  if ((await image.metadata()).depth !== "uchar") {
    throw new Error("The image has over 8 bits a channel, which only `muntin predict` maps as in training.");
  }
  const { isMirrored, degrees } = getUprightTransform(orientation);
  const upright = image.flop(isMirrored).rotate(degrees).flatten({ background: "white" });
  return upright.toColourspace("srgb").raw().toBuffer({ resolveWithObject: true });
}

function exitWithError(message) {
  console.error(message);
  process.exit(1);
}

const [modelPath, imagePath, minScoreText] = process.argv.slice(2);
const minScore = minScoreText ? Number(minScoreText) : undefined;
if (!imagePath) exitWithError("Usage: node predict.mjs MODEL IMAGE [MIN_SCORE]");
if (minScoreText && !(minScore >= 0 && minScore <= 1)) exitWithError(`MIN_SCORE must be from 0 to 1, got ${minScoreText}.`);

const detect = await readFile(modelPath)
  .then((bytes) => load(ort, bytes))
  .catch((error) => exitWithError(`${modelPath}: ${error.message}`));
const { data, info } = await readUprightRgb(imagePath).catch((error) => exitWithError(`${imagePath}: ${error.message}`));
const detections = await detect(data, info.width, info.height, minScore);
console.log(JSON.stringify({ image: imagePath, detections }));
