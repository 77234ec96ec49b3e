"""Which module may import which."""

import ast
from graphlib import TopologicalSorter

import pytest

from helpers import ROOT

# A module may import from its own layer and those before it.
LAYERS = [
    ("errors", "hashing", "metrics", "files", "caller_state"),
    ("config",),
    ("data",),
    ("models", "memory"),
    ("methods",),
    ("plugins",),
    ("experiment",),
    ("kernels",),
    ("distributed",),
    ("store",),
    ("training",),
    ("inference",),
    ("costs",),
    ("scheduling",),
    ("search",),
    ("cluster",),
    ("launch",),
    ("report",),
    ("checks",),
    ("workflows",),
    ("api",),
    ("cli",),
    ("__init__", "__main__"),
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}
SOURCES = {path.relative_to(ROOT / "distcl"): ast.parse(path.read_bytes()) for path in (ROOT / "distcl").rglob("*.py")}


def imports(tree):
    """Dotted names, wherever the statement stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would escape these checks"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def package_of(path):
    return path.parts[0].removesuffix(".py")


def test_imports_point_to_earlier_layers_only():
    edges = [
        (path, name.split(".")[1])
        for path, tree in SOURCES.items()
        for name in imports(tree)
        if name.startswith("distcl.") and name != "distcl.__version__"
    ]
    assert {package_of(path) for path in SOURCES} == set(LAYER_OF)
    assert [(str(path), target) for path, target in edges if LAYER_OF[target] > LAYER_OF[package_of(path)]] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    names = {path: ".".join(["distcl", *path.with_suffix("").parts]).removesuffix(".__init__") for path in SOURCES}
    modules = set(names.values()) - {"distcl"}
    graph = {
        names[path]: {each if each in modules else each.rpartition(".")[0] for each in imports(tree)} & modules
        for path, tree in SOURCES.items()
    }
    assert "distcl.methods.task" in graph["distcl.methods.base"]
    TopologicalSorter(graph).prepare()  # raises, and names the circle


def test_only_cluster_and_launch_import_ray():
    users = {
        package_of(path) for path, tree in SOURCES.items() for name in imports(tree) if name.split(".")[0] == "ray"
    }
    assert users == {"cluster", "launch"}


def test_rays_private_api_is_used_in_one_module():
    def private_uses(path, tree):
        yield from (name for name in imports(tree) if name.startswith("ray.") and "._" in name)
        for node in ast.walk(tree) if package_of(path) in ("cluster", "launch") else []:
            is_private = isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("_")
            # `_replace` is the public method of a NamedTuple.
            if is_private and node.attr != "_replace" and ast.unparse(node.value) not in ("self", "super()"):
                yield node.attr

    assert [str(path) for path, tree in SOURCES.items() if any(private_uses(path, tree))] == [
        "cluster/ray_internals.py"
    ]


@pytest.mark.parametrize("package", sorted(path.parent.name for path in (ROOT / "distcl").glob("*/__init__.py")))
def test_each_package_has_its_folder_of_tests(package):
    assert list((ROOT / "tests" / package).glob("test_*.py"))


def test_no_test_uses_the_benchmarks():
    benchmarks = {"benchmarks", *(path.stem for path in (ROOT / "benchmarks").glob("*.py"))}
    for path in (ROOT / "tests").rglob("*.py"):
        assert benchmarks.isdisjoint(name.split(".")[0] for name in imports(ast.parse(path.read_bytes()))), path
