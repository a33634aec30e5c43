"""English and Chinese. The English text is the key. Any other text is taken for one of the gateway's messages."""

import re
from pathlib import Path

import yaml

from core.base.chinese import in_chinese

LANGUAGES = ("en", "zh")
CHINESE: dict[str, str] = yaml.load(Path(__file__).with_name("zh.yaml").read_bytes(), yaml.BaseLoader)


def language_of(chosen: str | None, accept_language: str) -> str:
    """Browsers list languages in order of preference."""
    wanted = (chosen, *re.findall(r"(?:^|,)\s*([a-z]+)", accept_language.lower()))
    return next((language for language in wanted if language in LANGUAGES), "en")


def translate(language: str, text: str, /, **values: object) -> str:
    if language == "zh":
        text = CHINESE.get(text) or in_chinese(text)
    return text.format(**values) if values else text
