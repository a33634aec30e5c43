"""`oidc-provider`, a certified OAuth and OIDC provider, on loopback.

It requires PKCE, rotates refresh tokens, revokes the grant when one is used again, and lets clients register. A token
for a `resource` is a JWT with that audience. Any other is opaque, and `GET /whoami` answers it with `{"user": …}`.
"""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import httpx

from tests.support.node import OIDC_PROVIDER, node_22, node_folder

CLIENT_ID, CLIENT_SECRET = "reach", "the-secret-of-the-gateway"
SCOPES = "read write"


class RealProvider:
    def __init__(self, url, http):
        self.url, self._http = url, http

    def user_auth(self, **more):
        """For a target. The client may return to `/connect/callback` on any port of 127.0.0.1."""
        client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        return {"type": "oauth2", "issuer": self.url, **client, "scope": SCOPES, **more}

    def set(self, **options):
        """`access_ttl_s` and `claims` for new tokens; `down`, `hold_requests` and `hold_answers` for `/token`."""
        return SimpleNamespace(**self._http.post(f"{self.url}/test", json=options).json())

    @property
    def seen(self):
        """Counts `refreshes`, `refused_refreshes`, `registrations`, `revoked_grants` and held requests (`waiting`).

        Lists every token in `issued`, and each token request's `resource` in `resources`.
        """
        return self.set()

    @property
    def refreshes(self):
        return self.seen.refreshes

    def sign_in(self, authorize_url, user):
        """Grant access as `user`, or refuse it with None. Gives the address to which a browser would go next."""
        url = str(authorize_url)
        self._http.cookies = {"user": quote(user)} if user else {}
        while url.startswith(f"{self.url}/"):
            reply = self._http.get(url)
            assert reply.next_request, reply.text
            url = str(reply.next_request.url)
        return url

    def whoami(self, token):
        """Whose opaque access token this is, or None if it is not honoured."""
        return self._http.get(f"{self.url}/whoami", headers={"Authorization": f"Bearer {token}"}).json().get("user")

    def revoke(self, token):
        """As its user might, at the provider. A refresh token takes its grant with it."""
        reply = self._http.post(f"{self.url}/token/revocation", data={"token": token}, auth=(CLIENT_ID, CLIENT_SECRET))
        reply.raise_for_status()


@contextmanager
def real_provider(*, access_ttl_s=3600, scopes=SCOPES, redirect_uris=(), claims=None):
    options = {"access_ttl_s": access_ttl_s, "scopes": scopes, "redirect_uris": redirect_uris, "claims": claims or {}}
    options |= {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    command = [node_22(), Path(__file__).with_suffix(".mjs"), node_folder((OIDC_PROVIDER,)), json.dumps(options)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next((line for line in process.stdout if line.startswith("listening at ")), None)
            assert line, "oidc-provider did not start"
            with httpx.Client(trust_env=False, timeout=30) as http:
                yield RealProvider(line.split()[-1], http)
        finally:
            process.kill()
