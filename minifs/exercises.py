"""Tools for the lessons' checks, and the cell magic `%%check`, which runs one and says "Correct", or what is wrong.

Learners' copies of the lessons load the magic with `%reload_ext minifs.exercises`. Marking runs the checks without it.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable
from copy import deepcopy
from textwrap import dedent
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.display import Markdown
    from torch import Tensor, nn

CHECK = "<check>"
BLANK = "Not answered yet: write your code in place of `raise NotImplementedError()`, and run that cell again."


def misfit(yours: nn.Module, ours: nn.Module) -> str | None:
    """Why our weights cannot be copied into your module, or None if they can."""
    found, needed = ({name: [*w.shape] for name, w in block.named_parameters()} for block in (yours, ours))
    if len(found) != len(needed):
        return f"your module owns {len(found)} weights and biases, but the package's has {len(needed)}"
    for (name, shape), wanted in zip(found.items(), needed.values(), strict=True):
        if shape != wanted:
            return f"`{name}` is {shape}, not {wanted}: check that layer's sizes, and the order of your layers"
    return None


def loaded(yours: nn.Module, ours: nn.Module) -> nn.Module:
    """A copy of your module with our weights, matched in the order in which the layers were made."""
    yours = deepcopy(yours)
    for weight, wanted in zip(yours.parameters(), ours.parameters(), strict=True):
        weight.data.copy_(wanted)
    return yours


def conv_inputs(block: nn.Module, given: Tensor) -> list[Tensor]:
    """What each of a module's convolutions is given."""
    from torch.nn import Conv2d

    block, seen = deepcopy(block), []
    for layer in block.modules():
        if isinstance(layer, Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    block(given)
    return seen


def same(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have one shape, and differ only by rounding."""
    return a.shape == b.shape and bool((a - b).norm() <= 1e-4 * b.norm())


def listing(function: Callable[..., Any]) -> Markdown:
    """A function's source, for a notebook to show."""
    from IPython.display import Markdown

    return Markdown(f"```python\n{dedent(inspect.getsource(function))}```")


class Passed(set[int]):
    """The exercises whose checks have passed. Each check adds its number."""

    def ready(self, *exercises: int) -> bool:
        """Whether a cell that needs these answers can run. If not, it says which are missing."""
        if missing := ", ".join(str(number) for number in exercises if number not in self):
            print(f"This cell waits for these exercises to pass their checks: {missing}.")
        return not missing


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
