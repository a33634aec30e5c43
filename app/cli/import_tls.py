"""The TLS files that every import takes, uses itself, and gives to its targets."""

import asyncio
import ssl
from pathlib import Path
from typing import Annotated

import typer

from app.cli.import_again import Options
from core.base.errors import InvalidConfiguration

CaFile = Annotated[str | None, typer.Option(metavar="FILE", help="A private CA, as PEM.")]
CertFile = Annotated[str | None, typer.Option(metavar="FILE", help="A client certificate, as PEM.")]
KeyFile = Annotated[str | None, typer.Option(metavar="FILE", help="Its key, unless --cert-file holds it.")]

TLS_FLAGS = ("ca-file", "cert-file", "key-file")


def tls_options(ca_file: str | None, cert_file: str | None, key_file: str | None) -> Options:
    # The gateway may be started from another folder than this command. Links stay: a renewal moves them.
    paths = (
        path if not path or path.startswith("${") else str(Path(path).expanduser().absolute())
        for path in (ca_file, cert_file, key_file)
    )
    return {flag: path or None for flag, path in zip(TLS_FLAGS, paths, strict=True)}


def tls_of(chosen: Options) -> dict[str, str]:
    """A target's `tls`."""
    if chosen.get("key-file") and not chosen.get("cert-file"):
        raise InvalidConfiguration("--key-file needs --cert-file.")
    return {flag.replace("-", "_"): chosen[flag] for flag in TLS_FLAGS if chosen.get(flag)}


def trust(tls: dict[str, str]) -> ssl.SSLContext:
    """Public CAs count too: a private server's document, or its users' provider, may be at a public address."""
    from activities.adapters.common.credentials import Credentials, TlsFiles
    from agent_reach import NeverSent
    from core.base.variables import MissingVariable, Variables

    try:
        files = TlsFiles(**{key: Variables().text(path) for key, path in tls.items()})
        return asyncio.run(Credentials().context_for(files, public_too=True))
    except MissingVariable as missing:
        raise InvalidConfiguration(f"Nothing was imported: {missing}.") from None
    except NeverSent as fault:
        raise InvalidConfiguration(f"Nothing was imported. {fault.message} See {', '.join(tls.values())}.") from None
