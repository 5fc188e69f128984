// Runs each call that the test lists in calls.json, and returns what happened.
import { Bundle } from "./bundle.js";
import { Runner } from "./runner.js";

export async function run() {
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter) throw new Error("this browser has no WebGPU adapter");
  const requiredFeatures = ["subgroups"].filter((name) => adapter.features.has(name));
  const device = await adapter.requestDevice({ requiredFeatures });
  const calls = await (await fetch("calls.json")).json();
  const results = {};
  for (const [name, call] of Object.entries(calls)) {
    device.pushErrorScope("validation");
    try {
      const bundle = await Bundle.open(await (await fetch(call.file)).arrayBuffer());
      const runner = new Runner(device, bundle, call.limits);
      results[name] = await runner.call(call.kernel, call.args);
    } catch (error) {
      results[name] = { error: error.message };
    }
    const invalid = await device.popErrorScope();
    if (invalid) results[name] = { error: invalid.message };
  }
  return results;
}
