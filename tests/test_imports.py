"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A part may import itself and those of lower layers. Parts in one layer do not import each other.
LAYERS = [
    {"runtime"},
    {"solvers", "storage"},
    {"migrations"},
    {"kernels", "context", "regularizers", "tasks"},
    {"data"},
    {"model"},
    {"training"},
    {"auto"},
    {"model_selection"},
    {"estimators"},
    {"plots", "__init__"},
    {"cli"},
    {"__main__"},
]
LAYER_OF = {part: number for number, layer in enumerate(LAYERS) for part in layer}

NOT_FOR_SOLVERS = {"dask", "distributed", "sklearn", "zarr", "pyarrow", "pandas"}
NOT_FOR_SOLVERS |= {"pathlib", "io", "tempfile", "shutil", "mmap"}


def part_of(name):
    return name[0] if name and name[0] in LAYER_OF else "__init__"


def sources():
    """Each file, by the part that it belongs to."""
    for path in sorted((ROOT / "oocmkl").rglob("*.py")):
        yield part_of(path.relative_to(ROOT / "oocmkl").with_suffix("").parts), path
    for part in ("solvers", "storage"):
        yield from ((part, path) for path in sorted((ROOT / part).rglob("*.py")))


def imports(path):
    """The dotted names that a file imports, also inside functions, as lists."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def parts_used(path):
    names = (name[1:] for name in imports(path) if name[0] == "oocmkl")
    return {part_of(name) for name in names}


@pytest.mark.parametrize("part", sorted({part for part, _ in sources()}))
def test_a_part_imports_only_lower_layers(part):
    upward = [
        f"{path.name} imports {used}"
        for owner, path in sources()
        if owner == part
        for used in parts_used(path) - {part}
        if LAYER_OF[used] >= LAYER_OF[part]
    ]
    assert not upward


def test_solvers_know_nothing_of_files_dask_or_scikit_learn():
    used = {name[0] for part, path in sources() if part == "solvers" for name in imports(path)}
    assert "numpy" in used
    assert not used & NOT_FOR_SOLVERS


# The same for the modules and folders of `training`.
TRAINING_LAYERS = [
    {"parameter_values", "__init__"},
    {"parameters"},
    {"settings"},
    {"prepare"},
    {"cluster", "job"},
    {"kernel_trainer"},
    {"exact", "centers", "binned"},
    {"pairs", "finishing"},
    {"methods"},
    {"opening"},
    {"fit", "forecast"},
]


def test_training_runs_from_the_driver_through_a_method_to_the_survey():
    layer_of = {part: number for number, layer in enumerate(TRAINING_LAYERS) for part in layer}
    folder, upward = ROOT / "oocmkl" / "training", []
    for path in folder.rglob("*.py"):
        part = path.relative_to(folder).with_suffix("").parts[0]
        used = {name[2] for name in imports(path) if name[:2] == ["oocmkl", "training"]} - {part}
        upward += [(path.name, other) for other in used if layer_of[other] >= layer_of[part]]
    assert not upward
