// node oidc_provider.mjs PORT PUBLIC_JWK. Access tokens are JWTs, and opaque for a resource that ends in /opaque.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const [port, robotKey] = process.argv.slice(2);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const machine = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  cookies: { keys: ["a key for tests"] },
  scopes: ["openid", "offline_access"],
  clients: [
    {
      client_id: "desk",
      application_type: "native",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
    { ...machine, client_id: "robot:1", client_secret: "a secret: 100% + more" },
    { ...machine, client_id: "signer", token_endpoint_auth_method: "private_key_jwt", jwks: { keys: [JSON.parse(robotKey)] } },
  ],
  findAccount: (ctx, id) => ({ accountId: id, claims: () => ({ sub: id }) }),
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    dPoP: { enabled: true, nonceSecret: Buffer.alloc(32, 1), requireNonce: () => true },
    resourceIndicators: {
      getResourceServerInfo: (ctx, resource) => ({
        scope: "read write admin",
        accessTokenTTL: 600,
        accessTokenFormat: resource.endsWith("/opaque") ? "opaque" : "jwt",
      }),
    },
  },
});
provider.on("grant.success", (ctx) => console.log("granted", ctx.oidc.params.grant_type));
provider.on("grant.revoked", () => console.log("revoked"));
provider.listen(Number(port), "127.0.0.1");
