// Reads an image's orientation as muntin does: from EXIF, or else from XMP. Browsers and sharp ignore XMP, and
// browsers disagree on the EXIF of PNG and WebP files.

const EXIF_ORIENTATION_TAG = 0x112;
const latin1 = new TextDecoder("latin1");

/**
 * Returns the `orientation` (1 to 8) of a JPEG, PNG or WebP file, and its `parts` without EXIF, so that no decoder
 * applies the orientation again. Any other format has orientation 1 and is left to its decoder.
 */
export function extractOrientation(bytes) {
  const blocks = [...findMetadataBlocks(bytes)];
  const exif = blocks.find((block) => block.exif);
  const xmp = latin1.decode(blocks.find((block) => block.xmp)?.xmp);
  const value = (exif && readExifOrientation(exif.exif)) ?? Number(xmp.match(/tiff:Orientation(?:="|>)(\d)/)?.[1]);
  const parts = exif ? [bytes.subarray(0, exif.start), exif.replacement, bytes.subarray(exif.end)] : [bytes];
  return { orientation: value >= 1 && value <= 8 ? value : 1, parts };
}

/** How to make the stored pixels upright: mirror them left to right if `isMirrored`, then rotate clockwise. */
export function getUprightTransform(orientation) {
  return { isMirrored: [2, 4, 5, 7].includes(orientation), degrees: [0, 0, 180, 180, 270, 90, 90, 270][orientation - 1] };
}

/** Yields `{ xmp }`, and `{ exif }` with the `replacement` for bytes `start` to `end` that hides it. */
function* findMetadataBlocks(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const hasText = (offset, text) => latin1.decode(bytes.subarray(offset, offset + text.length)) === text;
  const hideByRenaming = (offset) => ({ start: offset, end: offset + 1, replacement: Uint8Array.of(0x5f) });
  const readExif = (start, end) => bytes.subarray(hasText(start, "Exif\0\0") ? start + 6 : start, end);

  if (bytes[0] === 0xff && bytes[1] === 0xd8) {
    const [APP1, START_OF_SCAN] = [0xe1, 0xda];
    for (let offset = 2, end; offset + 4 <= bytes.length && bytes[offset + 1] !== START_OF_SCAN; offset = end) {
      const isPadding = bytes[offset] !== 0xff || bytes[offset + 1] === 0xff;
      end = isPadding ? offset + 1 : offset + 2 + view.getUint16(offset + 2);
      if (isPadding || bytes[offset + 1] !== APP1) continue;
      if (hasText(offset + 4, "Exif\0\0")) yield { exif: readExif(offset + 4, end), ...hideByRenaming(offset + 4) };
      if (hasText(offset + 4, "http://ns.adobe.com/xap/1.0/\0")) yield { xmp: bytes.subarray(offset, end) };
    }
  } else if (hasText(1, "PNG")) {
    for (let offset = 8, end; offset + 12 <= bytes.length; offset = end) {
      end = offset + 12 + view.getUint32(offset);
      // A renamed chunk would fail its checksum, so it is removed.
      if (hasText(offset + 4, "eXIf")) yield { exif: readExif(offset + 8, end), start: offset, end, replacement: new Uint8Array() };
      if (hasText(offset + 4, "iTXtXML:com.adobe.xmp\0")) yield { xmp: bytes.subarray(offset, end) };
    }
  } else if (hasText(8, "WEBP")) {
    for (let offset = 12, end; offset + 8 <= bytes.length; offset = end) {
      end = offset + 8 + 2 * Math.ceil(view.getUint32(offset + 4, true) / 2);
      if (hasText(offset, "EXIF")) yield { exif: readExif(offset + 8, end), ...hideByRenaming(offset) };
      if (hasText(offset, "XMP ")) yield { xmp: bytes.subarray(offset, end) };
    }
  }
}

/** Returns undefined if the tag is absent, or if `exif` is truncated before it. */
function readExifOrientation(exif) {
  if (exif.length < 8) return undefined;
  const view = new DataView(exif.buffer, exif.byteOffset, exif.length);
  const isLittleEndian = exif[0] === 0x49;
  const directoryOffset = view.getUint32(4, isLittleEndian);
  const entryCount = directoryOffset + 2 <= exif.length ? view.getUint16(directoryOffset, isLittleEndian) : 0;
  for (let index = 0; index < entryCount; index++) {
    const offset = directoryOffset + 2 + 12 * index;
    if (offset + 12 > exif.length) break;
    if (view.getUint16(offset, isLittleEndian) !== EXIF_ORIENTATION_TAG) continue;
    const isLong = view.getUint16(offset + 2, isLittleEndian) === 4;
    return isLong ? view.getUint32(offset + 8, isLittleEndian) : view.getUint16(offset + 8, isLittleEndian);
  }
  return undefined;
}
