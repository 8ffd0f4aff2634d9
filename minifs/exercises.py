"""The cell magic `%%check`, which runs an exercise's check and says "Correct", or what is wrong.

Learners' copies of the lessons load it with `%reload_ext minifs.exercises`. Marking runs the checks without it.
"""

import ast
import linecache
import sys
import traceback
from typing import Any

CHECK = "<check>"
BLANK = "Not answered yet: write your code in place of `raise NotImplementedError()`, and run that cell again."


def load_ipython_extension(shell: Any) -> None:
    def check(_: str, cell: str) -> None:
        """Run the cell, and give the verdict. A failure does not stop Run All."""
        try:
            run(shell, cell)
        except Exception as error:
            sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()  # for `%tb` and `%debug`
            print(explain(error, shell.user_ns), file=sys.stderr)
        else:
            print("✓ Correct.")

    shell.register_magic_function(check, "cell")


def run(shell: Any, cell: str) -> None:
    """As the notebook would, it shows the value of the last line, unless a semicolon ends it."""
    from IPython.display import display

    source = shell.transform_cell(cell)
    linecache.cache[CHECK] = len(source), None, source.splitlines(keepends=True), CHECK
    tree = ast.parse(source)
    last = tree.body[-1]
    shown = last.value if isinstance(last, ast.Expr) and not source.rstrip().endswith(";") else None
    exec(compile(ast.Module(tree.body[:-1] if shown else tree.body, []), CHECK, "exec"), shell.user_ns)
    if shown and (value := eval(compile(ast.Expression(shown), CHECK, "eval"), shell.user_ns)) is not None:
        display(value)


def explain(error: Exception, names: dict[str, Any]) -> str:
    """A failed assert's hint. For any other error, its message and the last line of the notebook that it passed."""
    frames = traceback.walk_tb(error.__traceback__)
    own = traceback.StackSummary.extract((frame, line) for frame, line in frames if frame.f_globals is names)
    if not own:
        return f"✗ The check cannot run. {type(error).__name__}: {error}"
    place = own[-1]
    if isinstance(error, NotImplementedError) and "NotImplementedError" in (place.line or ""):
        return f"○ {BLANK}"
    if isinstance(error, AssertionError) and place.filename == CHECK:
        return f"✗ Not yet: {error}" if str(error) else f"✗ Not yet. This does not hold:\n    {place.line}"
    where = "the check, which uses your answer" if place.filename == CHECK else f"`{place.name}`"
    advice = "Have you run the cells above?" if isinstance(error, NameError) else "Run `%tb` for the whole traceback."
    return f"✗ {type(error).__name__}: {error}\nIt arose in {where}:\n    {place.line}\n{advice}"
