// `oidc-provider` on loopback, for real_provider.py. Prints its address, and ends when its input closes.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

const [folder, given] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(createRequire(`${folder}/`).resolve("oidc-provider")));
const options = JSON.parse(given);
const seen = { refreshes: 0, refused_refreshes: 0, registrations: 0, revoked_grants: 0, waiting: 0, issued: [], resources: [] };
const scopes = options.scopes.split(" ");

const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const url = `http://127.0.0.1:${server.address().port}`;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

const provider = new Provider(url, {
  clients: [
    {
      client_id: options.client_id,
      client_secret: options.client_secret,
      // A native client may return to any port of the loopback address.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/connect/callback", ...options.redirect_uris],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  jwks: { keys: [{ ...key, kid: "only" }] },
  cookies: { keys: ["for tests"] },
  scopes: ["openid", "offline_access", ...scopes],
  clockTolerance: 0,
  pkce: { required: () => true },
  rotateRefreshToken: true,
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  expiresWithSession: () => false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
  extraTokenClaims: () => options.claims,
  ttl: { AccessToken: () => options.access_ttl_s, RefreshToken: 86400, Grant: 86400, Session: 3600, Interaction: 600, IdToken: 3600 },
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: options.scopes, accessTokenFormat: "jwt" }),
    },
  },
});

provider.on("registration_create.success", () => seen.registrations++);
provider.on("grant.revoked", () => seen.revoked_grants++);
provider.use(async (ctx, next) => {
  await next();
  if (ctx.oidc?.route !== "token") return;
  if (ctx.oidc.params?.grant_type === "refresh_token") seen[ctx.status === 200 ? "refreshes" : "refused_refreshes"]++;
  seen.issued.push(...[ctx.body?.access_token, ctx.body?.refresh_token].filter(Boolean));
  seen.resources.push(ctx.oidc.params?.resource ?? null);
  await hold("hold_answers");
});

async function hold(name) {
  seen.waiting++;
  while (options[name]) await sleep(10);
  seen.waiting--;
}

// Whoever is named in the cookie `user` is signed in, and consents to everything.
async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const user = /(?:^|; )user=([^;]+)/.exec(request.headers.cookie ?? "")?.[1];
  if (!user) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId: decodeURIComponent(user), clientId: params.client_id });
  if (params.scope) grant.addOIDCScope(params.scope);
  for (const resource of [params.resource ?? []].flat()) grant.addResourceScope(resource, params.scope ?? "");
  const result = { login: { accountId: grant.accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

async function whoami(request) {
  const token = await provider.AccessToken.find(request.headers.authorization?.replace(/^Bearer /, "") ?? "-");
  return token && (await provider.Grant.find(token.grantId)) ? [200, { user: token.accountId }] : [401, {}];
}

const handle = provider.callback();
server.on("request", async (request, response) => {
  const answer = (status, body) => response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  try {
    if (request.url === "/test") {
      Object.assign(options, JSON.parse(await text(request)));
      return answer(200, seen);
    }
    if (request.url.startsWith("/interaction/")) return await interact(request, response);
    if (request.url === "/whoami") return answer(...(await whoami(request)));
    if (request.url === "/token") {
      if (options.down) return answer(503, {});
      await hold("hold_requests");
      if (request.socket.destroyed) return undefined;
    }
    return await handle(request, response);
  } catch (error) {
    return answer(500, { error: String(error) });
  }
});

process.stdin.on("end", () => process.exit()).resume();
console.log(`listening at ${url}`);
