"""`nputrace record`. Its machinery is imported only when it runs, so that `--help` stays quick."""

import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click

from nputrace._cli.diff import diff
from nputrace._cli.options import configuration_errors, form_of, say, settings_from, typed_flags
from nputrace._cli.record_options import (
    DEFAULT_DIRECTORY,
    RecordCommand,
    check_flags,
    record_options,
    words_of,
)
from nputrace._cli.summary import summary
from nputrace._model.units import counted
from nputrace.formats import Recipe

#: The profilers that the hook turns on inside a Python program.
_HOOKED = (None, "onnxruntime", "openvino")
_NOTHING_HOOKED = (
    "error: the command ran no ONNX Runtime or OpenVINO inference in Python that was profiled; "
    "for another profiler, give --profiler"
)


@click.command(cls=RecordCommand, short_help="Run a model or a command under its profiler.")
@click.argument("words", metavar="MODEL | -- COMMAND...", nargs=-1, required=True)
@record_options
@click.pass_context
def record(ctx: click.Context, /, **flags: Any) -> None:
    """Profile a model file or a command, keep the captures, and print their summary.

    With --against, print the comparison instead. The flags of summary and diff apply.
    """
    from nputrace._record.models import RUNTIMES

    is_command = ctx.meta["has_command"] or len(flags["words"]) > 1
    if Path(flags["words"][0]).suffix.lower() not in RUNTIMES:
        is_command |= bool(typed_flags("profiler", "via"))
    recipe = _recipe(flags) if is_command else None
    is_python = is_command and not recipe
    check_flags(flags, is_command, is_python)
    recorder = _Recorder(flags)
    with recorder.faults():
        if is_python and not flags["against"]:
            raise SystemExit(recorder.python_program())
        status = recorder.commands(recipe) if is_command else recorder.models()
    if status and flags["against"]:
        say(f"error: a run ended with status {status}; see {recorder.directory} for the captures")
        raise SystemExit(status)
    answer = recorder.answer()
    if answer == 1 and recipe and recipe.needs and not status:
        say(recipe.needs)
    is_delivered = recorder.deliver()
    raise SystemExit(status or answer or int(not is_delivered))


def _recipe(flags: dict[str, Any]) -> Recipe | None:
    """Return the recipe of options and variables that turns on a command's profiler.

    Return None if the command is to be run as a Python program, with the profiling hook instead.
    """
    from nputrace._formats.recipes import all_recipes
    from nputrace._record.script import recipe_for

    recipes = all_recipes() | {"none": Recipe(needs="To turn a profiler on, give --profiler.")}
    named, known = flags["profiler"], recipe_for(flags["words"], recipes)
    if named not in (None, *recipes):
        message = f"{named!r} is not one of {', '.join(recipes)}."
        raise click.BadParameter(message, param_hint="'--profiler'")
    if named in _HOOKED and not known and flags["via"] is None:
        return None
    return recipes[named or known or "none"]


class _Recorder:
    """Carries out one `nputrace record`. Its recording methods return the program's status."""

    def __init__(self, flags: dict[str, Any]) -> None:
        from nputrace._config.precedence import endpoints_from
        from nputrace._record.directory import SIDES, Recording

        self._flags, self._settings = flags, settings_from(flags)
        with configuration_errors():
            self._endpoints = endpoints_from((flags["otlp"],), {}) if flags["otlp"] else {}
        self._is_temporary = bool(self._endpoints) and not flags["output"]
        self.directory = flags["output"] or DEFAULT_DIRECTORY
        if self._is_temporary:
            self.directory = Path(tempfile.mkdtemp(prefix="nputrace-"))
            click.get_current_context().call_on_close(self._remove_if_empty)
        names = {name: flags[name] for name in ("model", "board", "run")}
        self._recording = Recording(self.directory, names)
        sides = SIDES if flags["against"] else [""]
        self._paths = tuple(str(self._recording.path(side)) for side in sides)

    def _remove_if_empty(self) -> None:
        if not any(path.is_file() for path in self.directory.rglob("*")):
            shutil.rmtree(self.directory, ignore_errors=True)

    @contextmanager
    def faults(self) -> Iterator[None]:
        """End the command with a message if recording fails, or is interrupted or terminated."""
        from nputrace._record.directory import RecordError
        from nputrace._record.program import handling

        try:
            with handling([signal.SIGTERM], signal.default_int_handler):
                yield
        except RecordError as error:
            say(f"error: {error}")
            raise SystemExit(error.status) from None
        except OSError as error:
            cause = f"cannot be written: {error.strerror}; give -o another directory"
            say(f"{self.directory}: error: {cause}")
            raise SystemExit(1) from None
        except KeyboardInterrupt:
            is_kept = Path(self._paths[-1]).exists()
            say(f"interrupted; what is whole is in {self.directory}" if is_kept else "interrupted")
            raise SystemExit(128 + signal.SIGINT) from None

    def models(self) -> int:
        from nputrace._record.model_job import ModelJob
        from nputrace._record.models import choose_runtime, record_models

        flags = self._flags
        models = [*filter(None, [flags["against"]]), *flags["words"]]
        given = {name: flags[name] for name in ("device", "options", "threads", "shapes", "inputs")}
        runtime = choose_runtime(models, flags["runtime"])
        jobs = [ModelJob(model, runtime, **given) for model in models]
        record_models(self._recording, jobs, flags["rounds"], flags["inferences"], say)
        return 0

    def commands(self, recipe: Recipe | None) -> int:
        """Run the command under its profiler, or with `--against` two commands alternately.

        It stops at the first run that fails.
        """
        from nputrace._record.commands import run_command
        from nputrace._record.directory import in_rounds

        flags, via = self._flags, words_of(self._flags, "via")
        commands = list(filter(None, [words_of(flags, "against"), flags["words"]]))
        for number, sides in in_rounds(commands, flags["rounds"]):
            for side, command in sides.items():
                with self._recording.run(side, number) as run, self._program_output():
                    if recipe:
                        status, was_signalled = run_command(command, recipe, via, run, say)
                    else:
                        status, was_signalled = self._run_hooked(command, run.path)
                if was_signalled and number:
                    raise KeyboardInterrupt
                if status:
                    return status
        return 0

    def python_program(self) -> int:
        """Run a Python program under the hook, and deliver its captures while it runs."""
        from nputrace._record.program import Delivery

        directory, delivery = self._recording.path(), None
        directory.mkdir(parents=True)
        if self._endpoints:
            delivery = Delivery(self._endpoints, self._settings, self._is_temporary)
        with self._program_output():
            status, _ = self._run_hooked(self._flags["words"], directory, delivery=delivery)
        has_captures, fault = any(directory.iterdir()), 0
        if delivery:
            say(f"{counted(delivery.delivered, 'capture')} delivered")
        if delivery and delivery.undelivered:
            count, fault = counted(len(delivery.undelivered), "capture"), 1
            say(f"error: {count} not delivered, and kept in {directory}")
        elif self._is_temporary:
            shutil.rmtree(self.directory)
        elif has_captures:
            fault = self.answer()
        else:
            directory.rmdir()
        if not (has_captures or (delivery and delivery.delivered) or status):
            fault = int(self._flags["sample"] == 1)  # a sample may be empty by chance
            say(_NOTHING_HOOKED if fault else "warning: no call was sampled")
        return status or fault

    def _run_hooked(self, command: list[str], directory: Path, **options: Any) -> tuple[int, bool]:
        from nputrace._record.directory import RecordError
        from nputrace._record.program import run_program

        if not shutil.which(command[0]):
            raise RecordError(f"{command[0]} is not found, or cannot be run", 127)
        names, sample = self._recording.names, self._flags["sample"]
        return run_program(command, directory, say, sample=sample, names=names, **options)

    def _program_output(self) -> Any:
        """Return a context that sends the program's output to standard error, if that is needed.

        It is with `--json`, `--markdown` or `--html`, whose document must be alone on standard
        output.
        """
        return nullcontext() if form_of(self._flags) == "text" else redirect_stdout(sys.stderr)

    def answer(self) -> int:
        """Run `summary` or `diff` on this recording's captures, and return its exit status."""
        paths = self._paths
        command = diff if len(paths) > 1 else summary
        given = {**self._flags, "paths": paths, "base": paths[0], "new": paths[-1]}
        if not self._is_temporary:
            say(f"recorded; to read it again: nputrace {command.name} {shlex.join(paths)}")
        assert command.callback
        try:
            command.callback(**{str(p.name): given[str(p.name)] for p in command.params})
        except SystemExit as end:
            return int(end.code or 0)
        return 0

    def deliver(self) -> bool:
        """Send the captures as `convert` would, and return whether all arrived."""
        if not self._endpoints:
            return True
        from nputrace._cli.conversion import Conversion
        from nputrace._cli.endpoint_output import EndpointOutput

        outputs = map(EndpointOutput, self._endpoints.values())
        if not Conversion(self._settings, [*outputs]).run(self._paths):
            say(f"the captures are kept in {self.directory}")
            return False
        if self._is_temporary:
            shutil.rmtree(self.directory)
        return True
