"""Path templates, such as `{board}/{model}/{run}/*`, which take names from a capture's path."""

import re
from functools import lru_cache

from nputrace._config.settings import ConfigError

_FIELDS = ("board", "model", "run")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*\*/|\*\*|[*?{}])")


def values_in(relative: str, is_directory: bool, templates: tuple[str, ...]) -> dict[str, str]:
    """Return the board, model and run that the first matching template takes from a path.

    A template may match the path itself, or one of the directories that it is in.
    """
    for template in templates:
        if match := compiled(template).match(relative + "/" * is_directory):
            return match.groupdict()
    return {}


@lru_cache(maxsize=256)
def compiled(template: str) -> re.Pattern[str]:
    def refuse(cause: str) -> ConfigError:
        example = "{board}/{model}/{run}/*"
        return ConfigError(f"the path template {template!r} {cause}; it should be like {example}")

    pattern, named = "", set()
    for token in _TOKEN.split(template.removeprefix("./").strip("/")):
        if token in _WILDCARDS:
            pattern += _WILDCARDS[token]
        elif not _TOKEN.fullmatch(token):
            pattern += re.escape(token)
        elif (name := token[1:-1]) in _FIELDS:
            pattern += f"(?P={name})" if name in named else f"(?P<{name}>[^/]+?)"
            named.add(name)
        else:
            raise refuse(f"has {token}, which is not {{board}}, {{model}} or {{run}}")
    if not named:
        raise refuse("names nothing")
    return re.compile(rf"{pattern}(?:/|\Z)", re.DOTALL)
