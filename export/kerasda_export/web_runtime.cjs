// Runs a model in ONNX Runtime Web. Each line in is one image in hex, and each line out its outputs.
const ort = require("onnxruntime-web");

async function serve(path) {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(require("fs").readFileSync(path));
  const [{ shape }] = session.inputMetadata;
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const pixels = new ort.Tensor("uint8", new Uint8Array(Buffer.from(line, "hex")), shape);
    const outputs = await session.run({ pixels });
    console.log(outputs[session.outputNames[0]].data.join());
  }
}

serve(process.argv[1]).catch((error) => {
  console.log(`error: ${error.message}`);
  process.stdin.resume(); // The other side must be able to finish writing before it reads this.
});
