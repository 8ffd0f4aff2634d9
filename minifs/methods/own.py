"""Import a swapper that the user names as `module:name` or `file.py:name`.

Only text that the user gives comes here. Nothing that is stored in a run folder or a study is ever imported.
"""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from minifs import UserError
from minifs.files import check_input, user_path


def names_code(model: str | Path) -> bool:
    """Whether this names Python code. A folder that exists never does, whatever colons its path has."""
    where, _, name = str(model).rpartition(":")
    is_module = where.endswith(".py") or all(part.isidentifier() for part in where.split("."))
    return is_module and name.isidentifier() and not os.path.isdir(user_path(model))


def import_swapper(model: str) -> Any:
    """The swapper of that name, or what the class or function of that name gives when called without arguments."""
    where, _, name = model.rpartition(":")
    try:
        module = _import(where)
        swapper = getattr(module, name)
        if isinstance(swapper, type) or (callable(swapper) and not hasattr(swapper, "encode")):
            swapper = swapper()
    except UserError:
        raise
    except Exception as error:  # the user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
        place = f" in {own[0].filename}, line {own[0].lineno}" if own else ""
        raise UserError(f"Cannot load {model}: {error} ({type(error).__name__}{place}).") from error
    if missing := [part for part in ("size", "one_shot", "encode", "__call__") if not hasattr(swapper, part)]:
        raise UserError(f"{model} is not a swapper: it has no {', '.join(missing)}. See docs/extending.md.")
    if not isinstance(swapper.size, int) or swapper.size < 16:
        raise UserError(f"The size of {model} must be a whole number of pixels, at least 16, not {swapper.size!r}.")
    return swapper


def _import(where: str) -> ModuleType:
    """A module from the current folder or the environment, or a file. Either may import its neighbours."""
    file = check_input(where).resolve() if where.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()  # a notebook may have just written it
    try:
        if file is None:
            return importlib.import_module(where)
        spec = importlib.util.spec_from_file_location(f"minifs_own_{file.stem}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    finally:  # from now on, the folder's files must not hide installed packages
        sys.path.remove(folder)
        sys.path += [] if folder in sys.path else [folder]
