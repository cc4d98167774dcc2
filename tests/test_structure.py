"""Rules on the shape of the source that import-linter cannot express."""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

import nearkin

SOURCE = Path(nearkin.__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted(SOURCE.glob("nearkin/**/*.py"))
}
HEAVY_OR_OPTIONAL = (
    *("chardet", "dask", "distributed", "jinja2", "joblib", "matplotlib", "narwhals", "numba"),
    *("numpy", "pandas", "polars", "psutil", "pyarrow", "python_calamine", "rich", "scipy"),
    *("sklearn", "threadpoolctl", "torch", "xlsxwriter"),
)


def imported(node):
    """Return the full names that a syntax node imports."""
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@cache
def loaded_by(name):
    """Return the names that importing one loads: its packages, and what their top levels import."""
    loaded, pending = set(), [name]
    while pending:
        if (name := pending.pop()) and name not in loaded:
            loaded.add(name)
            pending.append(name.rpartition(".")[0])
            for node in MODULES[name].body if name in MODULES else ():
                for statement in node.body if isinstance(node, ast.Try) else [node]:
                    pending += imported(statement)
    return loaded


def is_heavy(name):
    """Say whether a name is in a heavy or optional library, or is a module of compiled code."""
    if name not in MODULES:
        return is_within(name, HEAVY_OR_OPTIONAL)
    return any("nearkin._utils.jit.jit" in imported(node) for node in MODULES[name].body)


def test_a_function_imports_only_to_keep_something_heavy_or_optional_unloaded():
    needless = {
        f"{importer} imports {name}"
        for importer, module in MODULES.items()
        for function in ast.walk(module)
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        for name in imported(node)
        if not any(map(is_heavy, loaded_by(name) - loaded_by(importer)))
    }
    assert not needless, "\n".join(sorted(needless))


def test_no_two_classes_share_a_name():
    modules = defaultdict(list)
    for importer, module in MODULES.items():
        for node in ast.walk(module):
            # nearkin.neighbors must use scikit-learn's names.
            if isinstance(node, ast.ClassDef) and "neighbors.estimators" not in str(importer):
                modules[node.name].append(importer)
    assert {name: found for name, found in modules.items() if len(found) > 1} == {}


def test_one_module_imports_numbas_private_names():
    private, public = ["numba.core", "numba.cpython", "numba.np"], ["numba.core.event"]
    found = {
        importer
        for importer, module in MODULES.items()
        for node in ast.walk(module)
        for name in imported(node)
        if is_within(name, private) and not is_within(name, public)
    }
    assert found == {"nearkin._utils.numba_internals"}
