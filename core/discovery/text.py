"""Words and clauses of English, Chinese and mixed text."""

import functools
import itertools
import re
import unicodedata

from py_rust_stemmers import SnowballStemmer

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002fa1f"
CJK = re.compile(f"[{_CJK}]")
CJK_WORDS = re.compile(f"([{_CJK}]+)")
_CJK_STRETCH = re.compile(f"[{_CJK}，、。；：！？（）]+")
_RUN = re.compile(f"([{_CJK}]+)|([^\\W_{_CJK}]+)")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_JOINTS = (
    r"""(?<=[.?!;])["')]? |[。？！；\n]+"""
    r"|,? (?:and then|and also|as well as|along with|then|and) |，?(?:然后|并且|同时|另外|以及)"
)
_CLAUSE_END = re.compile(_JOINTS)
_PHRASE_END = re.compile(_JOINTS + "|, |，")

# Leading lookbehinds and possessive repeats keep these linear on a long run of one character.
_URL = re.compile(r"https?://(?:www\.)?([\w-]++(?:\.[\w-]++)*+)[!#-&(-;=?-~]*(?<![.,;)])", re.ASCII)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_PATH = re.compile(r"(?<![\w/\\.-])(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][\w.-]*\w){2,}", re.ASCII)
_EXTENSIONS = "md|txt|json|ya?ml|toml|csv|pdf|docx?|xlsx?|pptx?|py|html|xml|png|jpe?g|zip|env|ini|cfg|sql"
_FILE = re.compile(rf"(?<![\w.-])[\w-]++\.({_EXTENSIONS})\b", re.ASCII)
_SLUG = re.compile(r"(?<![\w./-])[a-z][\w-]*+/[\w-]++(?:\.\w++)*+", re.ASCII)
_NUMBER = re.compile(r"(?<![\w.-])(?:[#v]?\d++(?:[.,:]\d++)*+|(?=[a-f]{0,8}\d)[\da-f]{4,}+)(?![\w%-])", re.ASCII)

_STOP_WORDS = """
    a about also am an and any are as at be been being but by can could d did do does for from had has have he her here
    him his how i if in into is it its just ll m me might my of on or our re s shall she should so some such t than that
    the their them then there these they this those to us ve very was we were what when where which while who whom why
    will with would you your
    able additionally finally give hello help hey hi kindly know lastly let like need please possible really tell thank
    thanks want
"""
STOP_CHARACTERS = frozenset("的了吗呢吧啊我你您他她它们这那是在有和与或及也都就还把被给请帮想要一个些下么什怎谁于不没")
# People and APIs name the same few operations by different verbs.
_VERB_GROUPS = (
    "get fetch retrieve read obtain show view",
    "search find lookup query",
    "create make generate new",
    "write save store",
    "update edit modify change",
    "delete remove erase",
    "calculate compute estimate",
)

stem = functools.lru_cache(50_000)(SnowballStemmer("english").stem_word)
_STOP = frozenset(_STOP_WORDS.split())
_VERBS = {stem(verb): f"~{group.split()[0]}" for group in _VERB_GROUPS for verb in group.split()}


def is_stop_word(word: str) -> bool:
    return word in _STOP


def split_identifier(name: str) -> str:
    """`getHTTPStatus_v2` becomes `get HTTP Status v2`."""
    return " ".join(run[0] for run in _RUN.finditer(_CAMEL.sub(" ", name)))


def cjk_share(text: str) -> float:
    """The share of the text's words that is Chinese, Japanese or Korean, at two characters a word."""
    runs = _RUN.findall(text)
    cjk = sum(len(characters) for characters, _ in runs) / 2
    return cjk / (cjk + sum(word.isalpha() for _, word in runs)) if cjk else 0.0


def without_cjk(text: str) -> str:
    return " ".join(_CJK_STRETCH.sub(" ", text).split())


def tidy(text: str) -> str:
    """Full-width letters as plain ones, and one space between words. Line ends and Chinese punctuation stay."""
    text = re.sub("[０-９Ａ-Ｚａ-ｚ]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    return "\n".join(" ".join(words) for line in text.replace("\0", " ").splitlines() if (words := line.split()))


def terms(text: str) -> tuple[list[str], list[str]]:
    """What lexical search matches: stems, and Chinese characters alone and in twos; then neighbouring stems."""
    found: list[str] = []
    stems: list[str] = []
    for characters, word in _RUN.findall(_CAMEL.sub(" ", unicodedata.normalize("NFKC", text))):
        if characters:
            found += [character for character in characters if character not in STOP_CHARACTERS]
            found += [pair for pair in map("".join, itertools.pairwise(characters)) if not set(pair) <= STOP_CHARACTERS]
        elif (word := word.lower()) not in _STOP:
            stems.append(stem(word[:40]))
    found += stems + [_VERBS[each] for each in stems if each in _VERBS]
    return found, list(map(" ".join, itertools.pairwise(stems)))


def name_values(task: str) -> str:
    """Says what kind of thing an address or path is. Its own words are about the data, not about the tool."""

    def path(found: re.Match[str]) -> str:
        name, dot, extension = re.split(r"[/\\]", found[0])[-1].rpartition(".")
        return f"{extension} file" if dot and name else f"{extension} directory"

    return _FILE.sub(r"\1 file", _PATH.sub(path, _EMAIL.sub("email address", _URL.sub(r"URL \1", task))))


def without_slugs(task: str) -> str:
    """The words of a name such as `acme/api` are no more about the tool than a path's. All of a task is not a name."""
    return tidy(_SLUG.sub("", task)) or task


def without_numbers(task: str) -> str:
    """To a model, texts with numbers are alike for that alone."""
    return tidy(_NUMBER.sub("", task)) or task


def has_number(task: str) -> bool:
    return _NUMBER.search(task) is not None


def clauses(task: str) -> list[str]:
    """The parts of a tidy text that may each need a tool, or none if there is only one."""
    return _parts(_CLAUSE_END, task)


def phrases(description: str) -> list[str]:
    """As `clauses`, cut at commas too."""
    return _parts(_PHRASE_END, description)


def _parts(ends: re.Pattern[str], text: str) -> list[str]:
    parts = [part.strip() for part in ends.split(text) if _says_something(part)]
    return parts if len(parts) > 1 else []


def _says_something(part: str) -> bool:
    runs = _RUN.findall(part)
    return sum(len(characters) / 2 if characters else word.lower() not in _STOP for characters, word in runs) >= 1.5
