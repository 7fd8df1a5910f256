// Feeds standard input, a TraceProcessorRpcStream, to Perfetto's wasm trace processor, and prints
// its replies. The engine is built as a web worker, so it gets a sandbox that looks like one.
const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { createContext, runInContext } = require("node:vm");

const asset = (name) => readFileSync(join(process.argv[2], basename(name)));
const ignore = () => {};

function XMLHttpRequest() {
  this.open = (_, url) => (this.response = asset(url));
  this.send = ignore;
}

const worker = createContext({
  console: { log: ignore, warn: ignore, error: console.error },
  location: { href: "file:///" },
  WorkerGlobalScope: ignore,
  importScripts: ignore,
  ...{ XMLHttpRequest, Uint8Array, TextDecoder, performance, crypto, setTimeout },
});
worker.self = worker;
runInContext(asset("engine_bundle.js").toString(), worker);

setTimeout(() => {
  const channel = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: channel });
  channel.onmessage({ data: readFileSync(0) });
});
