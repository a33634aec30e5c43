"""Which proxy a request goes through: the one that the environment names, except to this machine itself."""

import ipaddress
import urllib.request

# The same exception, for an httpx client that follows redirects or visits several hosts: `mounts=DIRECT`.
DIRECT = dict.fromkeys(("all://localhost", "all://*.localhost", "all://127.0.0.1", "all://[::1]"))


def proxy_for(scheme: str, host: str, port: int | None) -> str | None:
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = f".{host}".endswith(".localhost")
    proxies = {} if local else urllib.request.getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    names = (host, f"[{host}]") if ":" in host else (host,)
    if not url or any(urllib.request.proxy_bypass(f"{name}:{port}" if port else name) for name in names):
        return None
    return url if "://" in url else f"http://{url}"
