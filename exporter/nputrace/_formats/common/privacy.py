"""Keep the names of users and machines out of the spans. Traces are passed around."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial

from nputrace._input.values import snake_case

_PERSONAL_KEY = re.compile(
    r"(?:^|_)(?:user|username|login|owner|email|host|hostname|machine|ip|url"
    r"|cwd|cmd|cmdline|command|argv|env|environ|environment)(?:_|$)"
)
_IN_A_HEADER = re.compile(r'"(?:host|user)_?name"\s*:\s*"([^"\\]{2,255})"', re.IGNORECASE)
_HOME = re.compile(r"(?:\b[A-Z]:)?(?:[/\\][\w.-]++){0,4}?[/\\](?:home|[Uu]sers)[/\\][^/\\\s]+")
_DIRECTORY = re.compile(
    r"(?<![\w.-])(?:[A-Z]:|~|\\)?(?:[/\\][^/\\\s]{1,255}+){1,40}[/\\]"
    r"(?=[^/\\\s]{1,255}\.(?:py|pyc|ipynb|c|cc|cpp|cu|h|so|js|json|gz|log|txt|pt|pth|onnx|pb|bin)\b)"
)
_BEFORE_A_DEVICE = re.compile(r".*/(?:device:|(?=(?:host|[cgtn]pu):\w))", re.IGNORECASE)


class Redactor:
    """Removes directories, and the given names of users and machines, from any text."""

    def __init__(self, personal_names: Iterable[str]) -> None:
        usable = {name for name in personal_names if 2 <= len(name) <= 255}
        names = sorted(sorted(usable), key=len, reverse=True)[:16]
        listed = "|".join(map(re.escape, names))
        pattern = rf"(?:(?<![\w/])|(?<=//))(?:{listed})\b|(?<=/)(?:{listed})(?=/)"
        #: Redacts a text. A trace repeats its long call stacks, so it caches.
        self.text = lru_cache(4096)(partial(_redacted, re.compile(pattern) if names else None))

    def track(self, name: str) -> str:
        """Redact a track's name, and drop the host that TensorFlow puts before a device."""
        before = _BEFORE_A_DEVICE.match(name[:1000])
        return self.text(name[before.end() if before else 0 :])

    def arguments(self, value: object) -> object:
        if isinstance(value, dict):
            return {
                key: self.arguments(inner)
                for key, inner in value.items()
                if not (isinstance(inner, str | list | dict) and is_personal(key))
            }
        if isinstance(value, list):
            return list(map(self.arguments, value))
        return self.text(value) if isinstance(value, str) else value


def _redacted(names: re.Pattern[str] | None, text: str) -> str:
    text = without_directories(text)
    return names.sub("…", text) if names else text


def names_in_header(json_head: str) -> list[str]:
    return _IN_A_HEADER.findall(json_head)


def without_directories(text: str) -> str:
    if "/" not in text and "\\" not in text:
        return text
    return _DIRECTORY.sub("", _HOME.sub("~", text))


@lru_cache(maxsize=1024)
def is_personal(key: str) -> bool:
    return bool(_PERSONAL_KEY.search(snake_case(key)))
