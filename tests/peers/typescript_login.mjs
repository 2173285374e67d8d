// node typescript_login.mjs URL. Prints where to log in, reads where the user came back to, and prints who it is.
import { createInterface } from "node:readline/promises";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const kept = {};
const keep = (name) => (value) => void (kept[name] = value);
const redirectUrl = process.argv[3];
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"] },
  clientInformation: () => kept.client,
  saveClientInformation: keep("client"),
  tokens: () => kept.tokens,
  saveTokens: keep("tokens"),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: keep("verifier"),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: keep("discovery"),
  redirectToAuthorization: (url) => console.log(String(url)),
};
const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const newClient = () => new Client({ name: "typescript", version: "1.0.0" });

const first = transport();
await newClient().connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
const input = createInterface({ input: process.stdin });
await first.finishAuth(new URL(await input.question("")).searchParams);
input.close();
const client = newClient();
await client.connect(transport());
for (let time = 0; time < 2; time++) {
  console.log((await client.callTool({ name: "notes__whoami", arguments: {} })).content[0].text);
  kept.tokens = { ...kept.tokens, access_token: "expired" };
}
await client.close();
