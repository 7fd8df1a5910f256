"""A watched directory, and which of its files count."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from nputrace._config.settings import ConfigError, Settings

#: The path of each watched directory, with the patterns that choose its files.
RootPatterns = set[tuple[str, str]]


def is_inside(path: str, *directories: str) -> bool:
    """Return whether a path is one of these directories, or lies below one."""
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)


@dataclass(frozen=True, slots=True)
class Root:
    path: Path
    settings: Settings = field(default_factory=Settings)
    #: Patterns as in .gitignore, for paths below the root. No `include` means all.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    #: Paths that the daemon itself writes.
    own: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        _compiled(self.include), _compiled(self.exclude)

    @property
    def patterns(self) -> str:
        """Return its patterns as one text, which is empty if it takes every file."""
        return "\n".join(
            [*sorted(self.include), *(f"!{pattern}" for pattern in sorted(self.exclude))]
        )

    def holds(self, path: str) -> bool:
        return is_inside(path, str(self.path))

    def ignores(self, path: str) -> bool:
        """Whether a walk from the root would never come to this path."""
        if not self.holds(path) or "/." in f"/{self.relative(path)}" or self.passes_over(path):
            return True
        return any(
            path.startswith(f"{own}/") and own.startswith(f"{self.path}/") for own in self.own
        )

    def includes(self, path: str) -> bool:
        return not self.include or _compiled(self.include).match_file(self.relative(path))

    def passes_over(self, path: str, is_directory: bool = False) -> bool:
        if path in self.own:
            return True
        ending = "/" if is_directory else ""
        return bool(self.exclude) and _compiled(self.exclude).match_file(
            self.relative(path) + ending
        )

    def relative(self, path: str) -> str:
        return path[len(str(self.path)) :].lstrip("/")


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise ConfigError(f"a pattern is wrong: {error}") from None
