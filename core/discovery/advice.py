"""What `check` says about the choice of embedding model."""

from core.catalog.catalog import Catalog
from core.discovery.models import DEFAULT_MODEL, model_name
from core.discovery.text import cjk_share


def language_advice(catalog: Catalog) -> str | None:
    """Advises the multilingual model when a task in one language must find a tool described in another."""
    if catalog.routing.mode == "lexical" or model_name(catalog.routing.semantic) != DEFAULT_MODEL:
        return None
    chinese_only = english_only = 0
    for tool in catalog.tools.values():
        shares = [cjk_share(text) for text in (tool.description, *tool.examples) if text]
        chinese_only += bool(shares) and min(shares) > 0.7
        english_only += bool(shares) and max(shares) < 0.1
    if not chinese_only or chinese_only == len(catalog.tools):
        return None
    return (
        f"The catalog mixes languages ({chinese_only} described only in Chinese, {english_only} only in English), "
        "and the default model matches a task in one to a tool in the other only through a dictionary. "
        "If that misses, set `routing.semantic.embedding_model: multilingual`, or give those tools `examples` in both."
    )
