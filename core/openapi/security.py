"""Security schemes as credentials that come from variables."""

from dataclasses import dataclass, field
from urllib.parse import urljoin

from core.base.errors import InvalidConfiguration
from core.catalog.kinds.http_wire import HEADER_NAME
from core.catalog.problems import suggestion
from core.catalog.writer import variable_name
from core.openapi.document import Document, Node, Unsupported, listing, mapping, text
from core.openapi.endpoints import Endpoint
from core.openapi.user_auth import provider_of, user_auth_of

NO_AUTH = "none"
# The rank of a scheme that is none of the usual ones.
_EXOTIC = 7


@dataclass
class Access:
    """What one operation must show."""

    schemes: tuple[str, ...] = ()
    # Keys of its target.
    target: Node = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    # The parameters that it fills, by place and lower-case name. They are not arguments.
    fills: set[tuple[str, str]] = field(default_factory=set)
    # What to set each variable to.
    variables: dict[str, str] = field(default_factory=dict)
    # The schemes that it must show, and that the document never defines.
    undefined: tuple[str, ...] = ()
    # The schemes whose credential a user can set, but the gateway cannot make or renew, each with the reason.
    limits: dict[str, str] = field(default_factory=dict)
    # For a call as a user: the scopes that it needs, and whether the document wants another credential instead.
    scopes: tuple[str, ...] = ()
    wants_another: bool = False


class UnsupportedScheme(Unsupported):
    """The operation must show a credential in a way that the gateway cannot."""


class Security:
    def __init__(self, document: Document, name: str, chosen: str | None) -> None:
        self._schemes = {key: document.resolve(scheme) for key, scheme in _declared(document).items()}
        self._name, self._chosen = name, chosen
        self._default = listing(document.root.get("security"))
        if chosen not in (None, NO_AUTH, *self._schemes):
            known = [*self._schemes, NO_AUTH]
            hint = suggestion(chosen or "", known) or f"; use one of {', '.join(known)}"
            raise InvalidConfiguration(f"The document has no security scheme '{chosen}'{hint}")

    @property
    def usable(self) -> list[str]:
        """The schemes that `--auth` can name, the best first."""
        ranks = {key: _rank(scheme) for key, scheme in self._schemes.items()}
        return sorted((key for key, rank in ranks.items() if rank < _EXOTIC), key=ranks.__getitem__)

    def access(self, endpoint: Endpoint, url: str) -> Access:
        if self._chosen == NO_AUTH:
            return Access()
        options = self._options(endpoint)
        optional = {} in options
        usable = [it for it in options if it and it.keys() <= self._schemes.keys()]
        if self._chosen:
            usable = [it for it in usable if self._chosen in it] or [{self._chosen: []}]
        elif optional:
            usable = [it for it in usable if not any(_is_misnamed(self._schemes[key]) for key in it)]
        if not usable:
            named = {key for it in options for key in it}
            return Access(undefined=() if optional else tuple(sorted(named - self._schemes.keys())))
        best = min(usable, key=lambda option: (max(_rank(self._schemes[key]) for key in option), len(option)))
        access = Access(tuple(best))
        for key, scopes in best.items():
            self._add(access, key, listing(scopes), url, optional)
        return access

    def signs_in(self, key: str) -> bool:
        """Whether a person's sign-in is the scheme's only way to a token."""
        return bool(provider_of(self._schemes[key])) and not _token_url(self._schemes[key])

    def scheme_for_users(self, endpoints: list[Endpoint]) -> str | None:
        """One for the whole import, so that a user connects once. None if the document declares none."""
        if self._chosen == NO_AUTH:
            raise InvalidConfiguration("--user-auth needs a security scheme, so it cannot go with --auth none.")
        keys = [self._chosen] if self._chosen else list(self._schemes)
        fit = [key for key in keys if user_auth_of(self._schemes[key], self._name)]
        if keys and not fit:
            raise InvalidConfiguration(
                f"--user-auth needs a sign-in, or a token or key in a header, and {', '.join(keys)} is none of those."
            )
        used = {key for endpoint in endpoints for option in self._options(endpoint) for key in option}

        def rank(key: str) -> tuple[bool, bool, int]:
            return key not in used, not provider_of(self._schemes[key]), _rank(self._schemes[key])

        return min(fit, key=rank, default=None)

    def user_access(self, endpoint: Endpoint, url: str, key: str | None) -> Access:
        """What the operation must show together with the user's credential, such as an application's key, stays."""
        options = self._options(endpoint)
        own = min((it for it in options if key in it and it.keys() <= self._schemes.keys()), key=len, default={})
        access = Access(
            tuple(own) or (key or "user",), wants_another=bool(key and options and all(options) and not own)
        )
        for other, scopes in own.items():
            if other == key:
                access.scopes = tuple(map(text, listing(scopes)))
            else:
                self._add(access, other, listing(scopes), url, optional=False)
        block = (key and user_auth_of(self._schemes[key], self._name, url)) or {"type": "secret"}
        access.target.pop("oauth2", None)
        access.target.get("headers", {}).pop("Authorization", None)
        access.target["user_auth"] = block
        # No argument may carry another credential, whichever scheme it is of.
        access.fills |= {("header", "authorization"), ("query", "access_token")}
        keys = (it for it in self._schemes.values() if _type(it) == "apikey")
        access.fills |= {(text(it.get("in")), text(it.get("name")).lower()) for it in keys}
        return access

    def _options(self, endpoint: Endpoint) -> list[Node]:
        return [mapping(it) for it in listing(endpoint.operation.get("security", self._default))]

    def _add(self, access: Access, key: str, scopes: list[str], url: str, optional: bool) -> None:
        scheme = self._schemes[key]

        def variable(meaning: str, *suffix: str, optional: bool = optional) -> str:
            name = variable_name(self._name, key, *suffix)
            access.variables[name] = meaning + (" (optional)" if optional else "")
            return f"${{{name}:-}}" if optional else f"${{{name}}}"

        def header(name: str, value: str) -> None:
            headers = access.target.setdefault("headers", {})
            headers[name] = f"{headers[name]}; {value}" if name == "Cookie" and name in headers else value

        # The document's own words must not be able to name a variable.
        place, name = text(scheme.get("in")), text(scheme.get("name")).replace("${", "")
        http = "basic" if _type(scheme) == "basic" else text(scheme.get("scheme")).lower()
        if _is_misnamed(scheme):
            raise UnsupportedScheme(f"its API key goes in '{name}', which is not the name of a header")
        if limit := _limit(scheme):
            access.limits[key] = limit
        if _type(scheme) == "apikey":
            access.fills.add((place, name.lower()))
            said = " ".join(text(scheme.get("description")).split())[:200]
            value = variable(f"the whole value of the {place} parameter {name}{f'. {said}' if said else ''}")
            if place == "query":
                access.query[name] = value
            else:
                header(*(("Cookie", f"{name}={value}") if place == "cookie" else (name, value)))
        elif token_url := _token_url(scheme):
            access.target["oauth2"] = {
                "token_url": urljoin(f"{url}/", token_url.replace("${", "%24%7B")),
                "client_id": variable("the OAuth2 client's id", "client_id", optional=False),
                "client_secret": variable("the OAuth2 client's secret", "client_secret", optional=False),
                **({"scope": " ".join(sorted(map(text, scopes))).replace("${", "")} if scopes else {}),
            }
        elif _type(scheme) == "mutualtls":
            access.target["tls"] = {"cert_file": variable("a PEM file with the client certificate and its key")}
        elif http == "basic":
            header("Authorization", f"Basic {variable('USER:PASSWORD in base64')}")
        elif http in ("", "bearer"):
            header("Authorization", f"Bearer {variable('a bearer token')}")
        elif http.isalnum() and http not in ("digest", "negotiate", "ntlm"):
            header("Authorization", f"{text(scheme['scheme'])} {variable(f'the credential for the {http} scheme')}")
        else:
            raise UnsupportedScheme(f"{http} authentication is not supported")


def key_headers(document: Document) -> set[str]:
    """The headers that carry the document's API keys, in lower case."""
    schemes = map(mapping, _declared(document).values())
    return {text(it.get("name")).lower() for it in schemes if _is_header_key(it)}


def key_parameters(document: Document) -> set[str]:
    """The query parameters that carry the document's API keys, in lower case."""
    schemes = map(mapping, _declared(document).values())
    return {text(it.get("name")).lower() for it in schemes if _type(it) == "apikey" and it.get("in") == "query"}


def _limit(scheme: Node) -> str | None:
    if "sigv4" in text(scheme.get("x-amazon-apigateway-authtype")).lower():
        return "needs each request signed, which the gateway cannot do"
    if _type(scheme) in ("oauth2", "openidconnect"):
        return None if _token_url(scheme) else "needs a person to sign in, so the gateway cannot get or renew its token"
    if _type(scheme) not in ("apikey", "http", "basic", "mutualtls"):
        return "is of an unknown type, and is sent as a bearer token"
    return None


def _declared(document: Document) -> Node:
    root = document.root
    return mapping(root.get("securityDefinitions") or mapping(root.get("components")).get("securitySchemes"))


def _is_header_key(scheme: Node) -> bool:
    return _type(scheme) == "apikey" and text(scheme.get("in")) not in ("query", "cookie")


def _is_misnamed(scheme: Node) -> bool:
    return _is_header_key(scheme) and not HEADER_NAME.fullmatch(text(scheme.get("name")))


def _type(scheme: Node) -> str:
    return text(scheme.get("type")).lower()


def _token_url(scheme: Node) -> str:
    flow = scheme if scheme.get("flow") == "application" else mapping(scheme.get("flows")).get("clientCredentials")
    return text(mapping(flow).get("tokenUrl"))


def _rank(scheme: Node) -> int:
    """Lower is better: a token in a header is the easiest to set up, and a key in a URL ends up in logs."""
    place, http = text(scheme.get("in")), text(scheme.get("scheme")).lower()
    if _is_misnamed(scheme):
        return _EXOTIC + 1
    if _type(scheme) == "apikey":
        in_header = 0 if text(scheme.get("name")).lower() == "authorization" else 1
        return {"header": in_header, "cookie": 5}.get(place, 6)
    if _type(scheme) in ("oauth2", "openidconnect"):
        return 2 if _token_url(scheme) else 3
    return 0 if http == "bearer" else 4 if "basic" in (http, _type(scheme)) else _EXOTIC
