"""Install the profiling hook as Python starts, and then run the environment's own `sitecustomize`.

`nputrace record` puts this directory first on PYTHONPATH, so Python imports this file instead.
"""

# Any Python may run this file, even one without pathlib.
# ruff: noqa: PTH100, PTH118, PTH120
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]

try:
    from importlib.util import module_from_spec, spec_from_file_location

    # The program's environment may have no nputrace, or another version of it.
    _init = os.path.join(os.path.dirname(_HERE), "__init__.py")
    _spec = spec_from_file_location("_nputrace_hook", _init)
    if _spec and _spec.loader:
        sys.modules[_spec.name] = _hook = module_from_spec(_spec)
        _spec.loader.exec_module(_hook)
        _hook.install_for_record()
except Exception:  # a Python older than 3.8 runs without the hook
    pass

_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
