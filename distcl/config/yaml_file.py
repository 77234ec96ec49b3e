"""Reads the YAML that users write, keeping the line of every key for error messages.

Scalars stay text until pydantic gives them their setting's type. So `1e-3`, `"0.5"` and `010` all mean
what they look like, which YAML 1.1's own typing would not ensure.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from distcl.config.keys import Json
from distcl.config.settings import SECTIONS
from distcl.errors import InputError

MAX_BYTES = 256_000
MAX_VALUES, MAX_CHARACTERS = 100_000, 10_000_000  # aliases can expand a small file without bound
MAX_DEPTH = 8


class Entry(NamedTuple):
    value: object
    """Not yet checked."""
    source: str
    """Where the user gave it, such as `best.yaml, line 4`."""


Layer = dict[str, Entry]


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1000} kB.")
    return content


def read_layer(path: Path) -> Layer:
    """The file's entries under dotted keys, whether it nests them or not."""
    root = compose(read_limited(path), str(path))
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{_where(path, root)}: expected `key: value`, with a space after the colon.")
    layer: Layer = {}
    for key, key_node, node in _dotted_items(root, str(path)):
        source = _where(path, key_node)
        if key in layer:
            raise InputError(f"{source}: {key} is repeated; it is also at {layer[key].source}.")
        layer[key] = Entry(_plain(node, source), source)
    return layer


def parse_assignments(assignments: list[str]) -> Layer:
    """The entries of `--set KEY=VALUE` options."""
    layer: Layer = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        if key in layer:
            raise InputError(f"--set gives {key} twice.")
        node = compose(text, f"--set {key}")
        if node is None:
            raise InputError(f"--set gives {key} no value.")
        layer[key] = Entry(_plain(node, f"--set {key}"), "--set")
    return layer


def compose(content: str | bytes, source: str) -> yaml.Node | None:
    """Within the limits, so that nothing which walks the result can run away."""
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        line = len(content[: error.position + 1].splitlines())
        raise InputError(f"{source}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        advice = "Indent with spaces and not tabs, and put one ordinary space after each colon."
        raise InputError(f"{source}, line {mark.line + 1 if mark else 1}: {cause}. {advice}") from error
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply.") from error
    if root is not None:
        _check_size(root, source)
    return root


def _check_size(root: yaml.Node, source: str) -> None:
    """Counts an alias each time that it is used."""
    waiting, values, characters = [root], 0, 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    line = key.start_mark.line + 1
                    raise InputError(f"{source}, line {line}: a key must be a name, and not a list or a mapping.")
                waiting.append(value)
                characters += len(key.value)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        else:
            characters += len(node.value)
        if (values := values + 1) + len(waiting) > MAX_VALUES or characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters"
            raise InputError(f"{source}: too many values. The limit is {limits}, once aliases are expanded.")


def _where(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _pairs(node: yaml.MappingNode, source: str) -> list[tuple[yaml.Node, yaml.Node]]:
    """With those that `<<:` merges in. A mapping's own keys go over them, and an earlier merge over a later one."""
    own = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
    merged, taken = [], {key.value for key, _ in own}
    for value in (value for key, value in node.value if key.tag.endswith(":merge")):
        for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
            if not isinstance(other, yaml.MappingNode):
                raise InputError(f"{source}: `<<:` takes a mapping, such as the alias of one.")
            merged += [pair for pair in _pairs(other, source) if pair[0].value not in taken]
            taken |= {key.value for key, _ in merged}
    return merged + own


def _dotted_items(root: yaml.MappingNode, source: str) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    for key_node, node in _pairs(root, source):
        key = str(key_node.value)
        if key in SECTIONS and isinstance(node, yaml.MappingNode):
            yield from ((f"{key}.{inner.value}", inner, value) for inner, value in _pairs(node, source))
        elif key not in SECTIONS or not _is_null(node):  # a section may be left empty
            yield "method.name" if key == "method" else key, key_node, node


def _plain(node: yaml.Node, source: str, depth: int = 0) -> Json:
    if depth > MAX_DEPTH:
        raise InputError(f"{source}: nested too deeply. The limit is {MAX_DEPTH} levels.")
    if isinstance(node, yaml.SequenceNode):
        _refuse_decimal_commas(node, source)
        return [_plain(item, source, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        pairs = _pairs(node, source)
        keys = [str(key.value) for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise InputError(f"{source}: {Counter(keys).most_common(1)[0][0]} is repeated.")
        return {str(key.value): _plain(item, source, depth + 1) for key, item in pairs}
    return None if _is_null(node) else node.value


def _refuse_decimal_commas(node: yaml.SequenceNode, source: str) -> None:
    """To YAML, [0,5, 1] is three numbers."""
    pairs = list(itertools.pairwise(node.value))
    tight = [(a.value, b.value) for a, b in pairs if b.start_mark.index - a.end_mark.index == 1]
    if len(tight) < len(pairs):
        for whole, part in tight:
            if isinstance(whole, str) and isinstance(part, str) and (whole + part).isdigit():
                raise InputError(f"{source}: {whole},{part} is ambiguous. Write {whole}.{part}, or {whole}, {part}.")
