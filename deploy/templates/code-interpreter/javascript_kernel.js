// Runs JavaScript for pipe_kernels.py. V8's REPL mode gives top-level await, and lets a later run declare a name again.
"use strict";
const fs = require("fs");
const inspector = require("inspector");
const Module = require("module");
const net = require("net");
const path = require("path");
const readline = require("readline");
const util = require("util");
const vm = require("vm");

const [requests, replies] = process.argv.slice(2).map(Number);
const session = new inspector.Session();
session.connect();
// Or output would come after the end of its run.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);

// Modules are found as from a file in the context's directory.
const cell = new Module(path.join(process.cwd(), "cell.js"));
cell._compile("module.exports = (name, options) => import(name, options)", cell.id);
globalThis.require = Module.createRequire(cell.id);
const bridge = { import: cell.exports, value: undefined, evaluate: undefined };
Object.defineProperty(globalThis, "__kernel", { value: bridge });

function* nodesOf(node) {
  if (node.type) yield node;
  for (const child of Object.values(node)) if (child && typeof child === "object") yield* nodesOf(child);
}

function declarationFor({ specifiers, source }) {
  const loaded = `await __kernel.import(${source.raw})`;
  const bindings = specifiers.map(({ type, local, imported }) => {
    if (type === "ImportNamespaceSpecifier") return `${local.name} = ${loaded}`;
    return `{ ${imported ? imported.raw ?? imported.name : "default"}: ${local.name} } = ${loaded}`;
  });
  return bindings.length ? `const ${bindings.join(", ")};` : `void (${loaded});`;
}

// Only a module can import, and its names would not last. So each import becomes a call.
function replaceImports(code) {
  if (!/\bimport\b/.test(code)) return code;
  // By its path, since only Debian's own Node.js looks there, and a user may install another.
  const acorn = require("/usr/share/nodejs/acorn");
  let tree;
  try {
    const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
    tree = acorn.parse(code, options);
  } catch {
    return code; // V8 says what is wrong with it.
  }
  for (const node of [...nodesOf(tree)].sort((a, b) => b.start - a.start)) {
    const before = code.slice(0, node.start);
    if (node.type === "ImportDeclaration") code = before + declarationFor(node) + code.slice(node.end);
    if (node.type === "ImportExpression") code = `${before}__kernel.${code.slice(node.start)}`;
  }
  return code;
}

// The inspector describes a value; this fetches the value itself.
function valueOf({ objectId, unserializableValue, value }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value;
  const functionDeclaration = "function () { 'use strict'; __kernel.value = this }";
  session.post("Runtime.callFunctionOn", { objectId, functionDeclaration });
  return bridge.value;
}

let interrupt = () => {};
process.on("SIGINT", () => interrupt());
// As from a timer that an earlier run has left.
process.on("uncaughtException", (error) => console.error(error));

// The value comes in a list, so that a promise is not waited for unless the code awaits it.
function evaluate(code) {
  return new Promise((resolve, reject) => {
    interrupt = () => reject(new Error("the run was interrupted"));
    const parameters = { expression: replaceImports(code), replMode: true, awaitPromise: true, objectGroup: "run" };
    bridge.evaluate = () =>
      session.post("Runtime.evaluate", parameters, (failure, answer) => {
        if (failure) reject(failure);
        else if (answer.exceptionDetails) reject(valueOf(answer.exceptionDetails.exception ?? answer.result));
        else resolve([valueOf(answer.result)]);
      });
    vm.runInThisContext("__kernel.evaluate()", { breakOnSigint: true });
  });
}

function resultLine(value) {
  const line = { type: "result", is_main_result: true, text: typeof value === "string" ? value : util.inspect(value) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      line.json = JSON.parse(JSON.stringify(value));
    } catch {
      // It has a cycle or a BigInt, and so only its text.
    }
  }
  return line;
}

function errorLine(error) {
  if (!util.types.isNativeError(error)) return { type: "error", name: "Error", value: util.format("%s", error), traceback: "" };
  const traceback = String(error.stack).split(/\n +at Session\.post /)[0];
  return { type: "error", name: String(error.name), value: String(error.message), traceback };
}

function reply(line) {
  fs.writeFileSync(replies, `${line ? JSON.stringify(line) : ""}\n`);
}

async function run({ code, lasting, temporary }) {
  Object.assign(process.env, lasting);
  const before = { ...process.env };
  Object.assign(process.env, temporary);
  try {
    const [value] = await evaluate(code);
    if (value !== undefined) reply(resultLine(value));
  } catch (error) {
    reply(errorLine(error));
  }
  for (const name of Object.keys(temporary)) {
    if (Object.hasOwn(before, name)) process.env[name] = before[name];
    else delete process.env[name];
  }
  bridge.value = undefined;
  session.post("Runtime.releaseObjectGroup", { objectGroup: "run" });
  // Callbacks that are already due print as a part of this run.
  await new Promise(setImmediate);
  reply();
}

readline
  .createInterface({ input: new net.Socket({ fd: requests, writable: false }) })
  .on("line", (line) => run(JSON.parse(line)))
  .on("close", () => process.exit());
