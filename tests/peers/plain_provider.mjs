// node plain_provider.mjs PORT CALLBACK. As a company's provider often is: one app that was registered by hand, opaque
// tokens, no resource indicators. GET /remove?name= ends an account.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const removed = new Set();

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  cookies: { keys: ["a key for tests"] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  clients: [{ client_id: "app", client_secret: "the app's secret", grant_types: ["authorization_code", "refresh_token"], redirect_uris: [callback] }],
  findAccount: (ctx, id) =>
    removed.has(id)
      ? undefined
      : { accountId: id, claims: () => ({ sub: id, email: `${id}@example.com`, email_verified: id !== "eve", groups: id === "ann" ? ["admins"] : [] }) },
  rotateRefreshToken: true,
  features: { registration: { enabled: false }, resourceIndicators: { enabled: false } },
});
provider.use((ctx, next) => (ctx.path === "/remove" ? (ctx.body = `${removed.add(ctx.query.name).size}`) : next()));
provider.on("grant.success", (ctx) => console.log("granted", ctx.oidc.params.grant_type));
provider.on("grant.revoked", () => console.log("revoked"));
provider.listen(Number(port), "127.0.0.1");
