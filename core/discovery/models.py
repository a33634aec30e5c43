"""Which model a configuration means. Light to import."""

import contextlib

from core.base.variables import MissingVariable, Variables
from core.catalog.selection import Semantic

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def model_name(semantic: Semantic) -> str:
    name = semantic.embedding_model or DEFAULT_MODEL
    # Left as written, the name then says in the error which variable is missing.
    with contextlib.suppress(MissingVariable):
        name = Variables().text(name) or DEFAULT_MODEL
    return MULTILINGUAL_MODEL if name.lower() == "multilingual" else name


def is_remote(semantic: Semantic) -> bool:
    return semantic.embedding_url is not None or model_name(semantic).startswith("text-embedding-")
