// Usage: node time_wasm.mjs EXPORT_DIRECTORY IMAGE...
// A `TimingWorker` that times a WebAssembly export on each PGM or PPM image.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

function readNetpbmImage(path) {
    const bytes = readFileSync(path);
    const prefix = bytes.toString("latin1", 0, 30).replaceAll("\n", " ");
    const [header, width, height] = /^P. (\d+) (\d+) 255 /.exec(prefix);
    return { data: bytes.subarray(header.length), width: Number(width), height: Number(height) };
}

const [exportDirectory, ...imagePaths] = process.argv.slice(2);
const { load } = await import(`${exportDirectory}/fewparts.mjs`);
const model = await load(readFileSync(`${exportDirectory}/fewparts.wasm`));
const images = imagePaths.map(readNetpbmImage);
for await (const _ of createInterface(process.stdin)) {
    const imageMs = images.map((image) => {
        const startTime = performance.now();
        model.run(image);
        return performance.now() - startTime;
    });
    console.log(JSON.stringify(imageMs));
}
