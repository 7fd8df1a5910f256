"""A watched directory, and which of its files count."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from nputrace._config.settings import ConfigError, Settings

#: The path of each watched directory, with the patterns that choose its files.
RootPatterns = set[tuple[str, str]]


def is_inside(path: str, directory: str) -> bool:
    """Return whether a path is this directory, or lies below it."""
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def is_watched(path: str, roots: RootPatterns) -> bool:
    """Return whether a path is in one of these directories, whatever their patterns."""
    return any(is_inside(path, directory) for directory, _ in roots)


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
        for patterns in (self.include, self.exclude):
            _compiled(patterns)  # so that a wrong one is refused at the start

    @property
    def patterns(self) -> str:
        """The root's include and exclude patterns, one to a line. It is empty if there are none."""
        excluded = [f"!{pattern}" for pattern in sorted(self.exclude)]
        return "\n".join(sorted(self.include) + excluded)

    def holds(self, path: str) -> bool:
        return is_inside(path, str(self.path))

    def ignores(self, path: str) -> bool:
        """Return whether a scan skips a path: it is outside, hidden, excluded or the daemon's."""
        if not self.holds(path) or "/." in f"/{self.relative(path)}" or self.passes_over(path):
            return True
        return any(
            path.startswith(f"{own}/") and own.startswith(f"{self.path}/") for own in self.own
        )

    def includes(self, path: str) -> bool:
        return not self.include or _compiled(self.include).match_file(self.relative(path))

    def passes_over(self, path: str, is_directory: bool = False) -> bool:
        """Return whether a path is excluded by a pattern, or is written by the daemon itself."""
        if path in self.own:
            return True
        if not self.exclude:
            return False
        ending = "/" if is_directory else ""
        return _compiled(self.exclude).match_file(self.relative(path) + ending)

    def relative(self, path: str) -> str:
        return path[len(str(self.path)) :].lstrip("/")


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise ConfigError(f"a pattern is wrong: {error}") from None
