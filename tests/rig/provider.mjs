// A real OpenID provider on loopback, with its development sign-in pages: node provider.mjs PORT NODE_MODULES
// Each line on stdin is a command, which is answered with "done": rotate, stop, start, or one of these with a
// person's name: disable, ungroup, break (their refresh gets a 500) and throttle (it gets a gateway's 429).
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const [port, modules] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);
const { default: MemoryAdapter } = await import(`${modules}/oidc-provider/lib/adapters/memory_adapter.js`);
const states = new Map();
const client = (client_id) => ({
  client_id,
  token_endpoint_auth_method: "none",
  grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
  response_types: [],
  redirect_uris: [],
});

// Every provider in this process shares one store, so a new one differs only in its key.
function withNewKey() {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    adapter: class extends MemoryAdapter {},
    clients: [client("cotal")],
    jwks: { keys: [{ ...key, kid: randomUUID() }] },
    features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
    claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
    rotateRefreshToken: (context) => !states.has(context.oidc.entities.RefreshToken.accountId),
    cookies: { keys: ["made-up-for-tests"] },
    findAccount: (_, sub) => {
      const groups = states.get(sub) === "ungroup" ? [] : [`${sub}s`];
      const claims = { sub, email: `${sub}@example.test`, email_verified: sub !== "unverified", groups };
      return states.get(sub) === "disable" ? undefined : { accountId: sub, claims: () => claims };
    },
  });
  provider.use(async (context, next) => {
    await next();
    if (context.body?.device_code) context.body.interval = 0.2;
    const status = { break: 500, throttle: 429 }[states.get(context.oidc?.entities.RefreshToken?.accountId)];
    if (status) Object.assign(context, { status, body: { message: "Try again later." } });
  });
  return provider.callback();
}

let [serve, stopped] = [withNewKey(), false];
createServer((request, response) => (stopped ? request.destroy() : serve(request, response))).listen(
  Number(port),
  "127.0.0.1",
  () => console.log("done"),
);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, name] = line.split(" ");
  if (command === "rotate") serve = withNewKey();
  else if (name) states.set(name, command);
  else stopped = command === "stop";
  console.log("done");
}
process.exit();
