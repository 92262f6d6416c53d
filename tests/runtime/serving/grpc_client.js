// Makes the gRPC call that standard input describes, with grpc-js, and prints its status and replies.
const grpc = require("@grpc/grpc-js");

const { address, method, requests, isUnary, timeout, token, gzip } = JSON.parse(require("fs").readFileSync(0));
const options = { "grpc.enable_http_proxy": 0, "grpc.default_compression_algorithm": gzip ? 2 : 0 };
const client = new grpc.Client(address, grpc.credentials.createInsecure(), options);
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);
const messages = requests.map((request) => Buffer.from(request, "base64"));
const identity = (buffer) => buffer;
const callOptions = { deadline: Date.now() + 1000 * timeout };
const replies = [];

function printResult(error) {
  console.log(JSON.stringify({ status: grpc.status[error ? error.code : grpc.status.OK], replies }));
  client.close();
}

if (isUnary) {
  client.makeUnaryRequest(method, identity, identity, messages[0], metadata, callOptions, (error, reply) => {
    if (reply) replies.push(reply.toString("base64"));
    printResult(error);
  });
} else {
  const call = client.makeBidiStreamRequest(method, identity, identity, metadata, callOptions);
  let failure = null;
  call.on("data", (reply) => replies.push(reply.toString("base64")));
  call.on("error", (error) => (failure = error));
  call.on("end", () => setImmediate(() => printResult(failure)));
  messages.forEach((message) => call.write(message));
  call.end();
}
