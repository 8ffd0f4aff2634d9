"""A module imports only from its own group and those above it, so the package can be read from the top."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import minifs

GROUPS = [
    "files geometry media runs settings devices optimisers models losses stats viz",
    "avatars experts",
    "faces",
    "data swap metrics training trainer graphs checkpoints",
    "papers",
    "methods",
    "evaluation forensics perception",
    "studies",
    "claims widgets exercises demo cli __main__",
]
LEVEL = {name: level for level, group in enumerate(GROUPS) for name in group.split()}
ROOT = Path(minifs.__file__).parent


def imports(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_upwards():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        own = LEVEL[path.relative_to(ROOT).with_suffix("").parts[0]]
        below = [name for name in imports(path) if name[0] == "minifs" and LEVEL.get(name[1], 0) > own]
        assert not below, path


@pytest.mark.parametrize("path", sorted((ROOT / "models").glob("*.py")), ids=lambda path: path.name)
def test_a_model_needs_only_torch(path):
    assert {name[0] for name in imports(path)} <= {"torch", *sys.stdlib_module_names}


@pytest.mark.parametrize("path", sorted((ROOT / "losses").glob("*.py")), ids=lambda path: path.name)
def test_a_loss_needs_only_torch(path):
    others = {name[0] for name in imports(path) if name[:2] != ["minifs", "losses"]}
    assert others <= {"torch", *sys.stdlib_module_names}


def test_the_core_is_short():
    """The papers' files, with every model and loss that they import, and those that these import."""
    core = [*(ROOT / "papers").glob("*.py"), ROOT / "losses" / "__init__.py"]
    for path in core:
        used = [name[1:3] for name in imports(path) if name[:2] in (["minifs", "models"], ["minifs", "losses"])]
        core += {file for part, name in used if (file := ROOT / part / f"{name}.py").exists()} - set(core)
    lines = {f"{path.parent.name}/{path.stem}": len(path.read_bytes().splitlines()) for path in core}
    assert {"models/ghost", "losses/reconstruction"} < lines.keys() and "losses/ours" not in lines
    assert sum(lines.values()) < 1300, lines


def test_help_imports_nothing_heavy():
    code = "import sys, minifs.cli; print(*{'torch', 'numpy', 'pandas', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
