"""`files`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, AsUser, Url, client, print_json
from core.base.errors import SetupError

app = typer.Typer(help="Upload, download and delete the files that calls send and receive.", no_args_is_help=True)
FileId = Annotated[str, typer.Argument(metavar="FILE", help="Its id.")]


@app.command()
def upload(
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    as_user: AsUser = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Store a file, and print its id."""
    file = client(url, api_key, as_user).upload(path)
    return print_json(file.model_dump()) if as_json else typer.echo(file.file)


@app.command()
def download(
    file: FileId,
    path: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write it.")],
    as_user: AsUser = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Write a stored file to disk."""
    content = client(url, api_key, as_user).download(file)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from None


@app.command()
def delete(file: FileId, as_user: AsUser = None, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Remove a stored file before its retention ends."""
    client(url, api_key, as_user).delete_file(file)
