"""Generate the shell script that runs a command with its profiler on, here or on a remote board.

The script prints the machine's readings, the program's output, and then the exit status with fresh
readings, with a marker around each. On a board, a tar of the capture follows.

It reads signal names from descriptor 3, and sends those signals to the program. If that input
closes, the connection was lost, so the script ends the program and removes its files.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from nputrace._record.machine import PROBE
from nputrace.formats import Recipe

#: Commands that run another one, whose name is among their arguments.
_WRAPPERS = {"chrt", "env", "nice", "numactl", "stdbuf", "sudo", "taskset", "time", "timeout"}
_DIRECTORY = '"$NPUTRACE_CAPTURE_DIR"'

_ON_A_BOARD = """exec 3<&0 </dev/null
for NPUTRACE_CAPTURE_DIR in "${{TMPDIR:-/tmp}}" /tmp /data/local/tmp "$PWD" ""; do
  [ -n {dir} ] || {{ echo "nputrace: no directory can be written; set TMPDIR" >&2; exit 1; }}
  NPUTRACE_CAPTURE_DIR=$NPUTRACE_CAPTURE_DIR/nputrace-{token}
  mkdir -m 700 {dir} 2>/dev/null && break
done
trap 'rm -rf {dir}' EXIT"""

# The script leads a process group wherever it can, so that signals reach the program's children.
# A shell that was started with SIGINT ignored cannot undo that, so its program gets SIGTERM.
_RUN = """trap : INT TERM HUP PIPE
export NPUTRACE_CAPTURE_DIR
{variables}
readings() (
{probe}
)
signal() {{
  : >{dir}/.signalled
  [ "$1" != KILL ] && kill -s "$1" -- -$$ && return
  read -r pid <{dir}/.pid && kill -s "$1" "$pid"
}}
printf {mark}; readings; printf {mark}
nputrace_int=INT; sh -c 'trap "exit 1" INT; kill -s INT $$; :' && nputrace_int=TERM
(
  trap '' INT TERM HUP
  read -r name <&3 || exit
  while read -r name <&3; do [ "$name" = INT ] && name=$nputrace_int; signal "$name"; done
  signal TERM; sleep 3; signal KILL
) >/dev/null 2>&1 &
sh -c 'echo $$ >{dir}/.pid; exec "$@"' nputrace {command} 3<&-
status=$?
kill -s KILL $!; wait $! 2>/dev/null
[ -e {dir}/.signalled ] && kill -s TERM -- -$$ 2>/dev/null
: >{dir}/.ended
for word in . "$@"; do
  for file in {files}; do
    [ -f "$file" ] && ! [ {dir}/.pid -nt "$file" ] && ! [ "$file" -nt {dir}/.ended ] &&
      {collect} -- "$file" {dir}
  done
done
rm -f {dir}/.pid {dir}/.ended {dir}/.signalled
(cd {dir} && {export}) >&2
printf {mark}; echo "$status"; readings; printf {mark}"""


def recipe_for(command: Sequence[str], recipes: Mapping[str, Recipe]) -> str | None:
    """Return the name of the format whose tool, such as `trtexec`, the command runs, if any."""
    words = [PurePosixPath(word).name for word in command]
    programs = words if words[0] in _WRAPPERS else words[:1]
    for name, recipe in recipes.items():
        if any(fnmatchcase(program, tool) for program in programs for tool in recipe.tools):
            return name
    return None


def mark_of(token: str) -> bytes:
    return f"\x1e{token}".encode()


def command_line(
    command: Sequence[str], recipe: Recipe, token: str, here: tuple[Path, int] | None
) -> str:
    """Return a shell line that runs a command with a profiler recipe's options and variables.

    For this machine, `here` has the capture's directory and the descriptor that signal names come
    from. For a remote board it is None.
    """
    given = {_option_name(word) for word in command if word.startswith("-")}
    options = [option for option in recipe.options if _option_name(option) not in given]
    added = [_expanded(word) for option in options for word in option.split()]
    variables = [
        f'[ -n "${{{name}+set}}" ] || export {name}={_expanded(value)}'
        for name, value in recipe.environment.items()
    ]
    patterns = ("*".join(map(shlex.quote, pattern.split("*"))) for pattern in recipe.files)
    run = _RUN.format(
        dir=_DIRECTORY,
        mark=f"'\\036{token}'",
        probe=PROBE,
        variables="\n".join(variables),
        command=" ".join([*map(_expanded, recipe.launcher), '"$@"', *added]),
        files=" ".join(f'"${{word#-*=}}"/{pattern}' for pattern in patterns),
        # Files that only the recipe asked for must not stay behind.
        collect="mv" if options or variables else "cp",
        export=recipe.export.replace("{dir}", _DIRECTORY) or ":",
    )
    if here:
        lines = [f"exec 3</dev/fd/{here[1]}; NPUTRACE_CAPTURE_DIR={shlex.quote(str(here[0]))}", run]
    else:
        start = _ON_A_BOARD.format(dir=_DIRECTORY, token=token)
        lines = [start, run, f"cd {_DIRECTORY} && tar -cf - ."]
    return shlex.join(["exec", "sh", "-c", "\n".join(lines), "nputrace", *command])


def _option_name(option: str) -> str:
    return re.split("[= ]", option)[0].lstrip("-")


def _expanded(text: str) -> str:
    return _DIRECTORY.join(map(shlex.quote, text.split("{dir}")))
