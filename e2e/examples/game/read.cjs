// Runs one query with Google's Node client, on a secure instance.
//
//   npm install @google-cloud/spanner@9
//   node read.cjs HOST:PORT SECRET_FOLDER DATABASE SQL
//
// It shows the folder's token if there is one, and otherwise its certificate.
const fs = require("node:fs");
const path = require("node:path");
const { Spanner } = require("@google-cloud/spanner");
const { grpc } = require("google-gax");

const [endpoint, folder, name, sql] = process.argv.slice(2);
const file = (name) => (fs.existsSync(path.join(folder, name)) ? fs.readFileSync(path.join(folder, name)) : null);

function credentials() {
  if (!file("token")) return grpc.credentials.createSsl(file("ca.crt"), file("tls.key"), file("tls.crt"));
  const token = grpc.credentials.createFromMetadataGenerator((_, done) =>
    done(null, grpc.Metadata.fromHttp2Headers({ authorization: `Bearer ${file("token")}` })),
  );
  return grpc.credentials.combineChannelCredentials(grpc.credentials.createSsl(file("ca.crt")), token);
}

async function main() {
  // On Google Cloud the client asks for its project and reports metrics. Here it should do neither.
  process.env.METADATA_SERVER_DETECTION = "none";
  const [apiEndpoint, port] = endpoint.split(":");
  const options = { projectId: "default", apiEndpoint, port: Number(port), disableBuiltInMetrics: true };
  const keepalive = { "grpc.keepalive_time_ms": 10000, "grpc.keepalive_timeout_ms": 3000 };
  const spanner = new Spanner({ ...options, ...keepalive, sslCreds: credentials() });
  const database = spanner.instance("default").database(name);
  const failure = new Promise((_, reject) => database.on("error", reject));
  const [rows] = await Promise.race([database.run({ sql, json: true }), failure]);
  console.log(JSON.stringify(rows));
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error.message);
    process.exit(1);
  },
);
