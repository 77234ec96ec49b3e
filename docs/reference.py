"""The MkDocs hook that writes the reference pages from distcl's commands, settings and docstrings."""

import ast
import dataclasses
import html
import inspect
import itertools
import json
import re
import sys
import typing
from functools import cache

import typer.main
from mkdocs.structure.files import File
from pydantic import TypeAdapter
from pygments.formatters import HtmlFormatter

import distcl
from distcl.cli.app import app
from distcl.config.validation import fields_by_key
from distcl.experiment.resolved_config import as_layer, resolve
from distcl.plugins.registry import BUILT_IN

COMMANDS = """# Commands

`distcl COMMAND --help` prints the same, and `distcl --version` prints the version.
[Output and files](output.md) has the exit statuses and the JSON.
"""
SETTINGS = """# Settings

Give these with `--set KEY=VALUE`, or in a `--config` file of YAML, nested or as dotted keys. An unknown or repeated key
is an error, and relative paths start from the working directory. **A [preset](methods.md#presets) overrides many of
these defaults.** `--dry-run` prints the values that a command would use.

Beyond each key's range, a network that `model.*` sizes may have a billion parameters, and a whole number 64 bits. A
YAML file may have 256 kB, and with its aliases expanded 100,000 values and 10 million characters.
"""
PYTHON = """# Python

These are the names in `distcl.__all__`, and the types inside their results.
[Use Python and other tools](tracking.md) has an example.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
FLAGS = {"settings": "--set", "new_classes": "--new-class"}
CLI = typer.main.get_command(app)


def on_files(files, config):
    generated = {
        "commands.md": commands_page(),
        "settings.md": settings_page(),
        "python.md": python_page(),
        "code.css": HtmlFormatter().get_style_defs(".codehilite"),
    }
    for name, content in generated.items():
        files.append(File.generated(config, name, content=content))
    return files


def prose(text):
    """Plain text as Markdown, in which only `code` is special."""
    parts = re.split(r"(`[^`]*`)", text or "")
    return "".join(
        part if part.startswith("`") else re.sub(r"([*|\[])", r"\\\1", html.escape(part, quote=False)) for part in parts
    )


def table(heading, rows):
    lines = [" | ".join(" ".join(cell.split()) for cell in row) for row in (heading, ["---"] * len(heading), *rows)]
    return "".join(f"| {line} |\n" for line in lines) if rows else ""


def commands_page():
    return "\n".join([COMMANDS, *command_sections(CLI, "distcl")])


def command_sections(group, prefix):
    for name, command in group.commands.items():
        path = f"{prefix} {name}"
        if hasattr(command, "commands"):
            yield from command_sections(command, path)
            continue
        usage = " ".join([path, *command.collect_usage_pieces(typer.Context(command))])
        rows = [(f"`{spelling(each)}`", shown_default(each), prose(each.help)) for each in command.params]
        yield f"## {path}\n\n{prose(command.help)}\n\n    {usage}\n\n{table(('Option', 'Default', 'Meaning'), rows)}"


def spelling(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    return f"{', '.join([*parameter.opts, *parameter.secondary_opts])} {parameter.metavar or ''}".strip()


def shown_default(parameter):
    if parameter.required:
        return "required"
    return "" if parameter.default is None or isinstance(parameter.default, bool) else f"`{parameter.default}`"


def settings_page():
    rows = {name: setting_rows(name) for name in BUILT_IN}
    shared = [row for row in rows["lvt"] if all(row in each for each in rows.values())]
    shared = [row for row in shared if not row[0].startswith("`model.")]
    network = [row for row in rows["finetune"] if row not in shared]
    sections = {"All methods": shared, "The baselines' network": network}
    for name, each in rows.items():
        described = shared + network if set(network) <= set(each) else shared
        sections[name] = [row for row in each if row not in described]
    heading = ("Key", "Default", "Values", "In the wide space", "Meaning")
    return "\n".join([SETTINGS, *(f"## {title}\n\n{table(heading, own)}" for title, own in sections.items() if own)])


def setting_rows(method):
    config = resolve({}, as_layer({"dataset": "digits", "method.name": method}, "the reference"), "smoke")
    rows = []
    for key, field in fields_by_key(type(config.settings)).items():
        assert field.description, f"{key} has no docstring"
        default = "" if field.is_required() else "`{}`".format(json.dumps(field.default).strip('"'))
        schema = TypeAdapter(field.rebuild_annotation()).json_schema()
        wide = "".join(wide_values(mark) for mark in field.metadata if isinstance(mark, distcl.Searched))
        rows.append((f"`{key}`", default, ", ".join(allowed_values(schema)), wide, prose(field.description)))
    return rows


def wide_values(mark):
    values = [*map(str, mark.values), *([f"{mark.low:g} to {mark.high:g}"] if mark.low else [])]
    return (", ".join(values) or "all") + (f", for images of {mark.at_size} pixels" if mark.at_size else "")


def allowed_values(schema):
    yield from (f"`{value}`" for value in schema.get("enum", []))
    yield from (f"{html.escape(sign)}&nbsp;{schema[name]:,}" for name, sign in BOUNDS.items() if name in schema)
    if "maxItems" in schema:
        yield f"{'' if schema.get('minItems') == schema['maxItems'] else 'up to '}{schema['maxItems']} entries"
    for part in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from allowed_values(part)


def python_page():
    public = [getattr(distcl, name) for name in distcl.__all__]
    classes = [each for each in public if inspect.isclass(each)]
    for owner in classes:  # which grows, so the types inside those types are found too
        if owner.__name__.endswith(("Result", "Prediction")) or owner not in public:
            classes += [each for each in dict.fromkeys(records_in(owner)) if each not in classes]
    functions = [function_section(each) for each in public if not inspect.isclass(each)]
    return "\n".join([PYTHON, *functions, *map(class_section, classes)])


def records_in(owner):
    for annotation, _, _ in declared_attributes(owner).values():
        for name in re.findall(r"\w+", ast.unparse(annotation)):
            named = getattr(sys.modules[owner.__module__], name, None)
            if dataclasses.is_dataclass(named) or typing.is_typeddict(named) or hasattr(named, "_fields"):
                yield named


@cache
def syntax_tree(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def definition(thing):
    return next(node for node in syntax_tree(thing.__module__).body if getattr(node, "name", None) == thing.__name__)


def declared_attributes(owner):
    """Each attribute's annotation, default and docstring as they are written, since Python keeps no such docstring."""
    node, found = definition(owner), {}
    for base in node.bases:  # a TypedDict does not remember its bases
        parent = getattr(sys.modules[owner.__module__], ast.unparse(base), None)
        if getattr(parent, "__module__", "").startswith("distcl."):
            found |= declared_attributes(parent)
    for statement, following in itertools.pairwise([*node.body, None]):
        if isinstance(statement, ast.AnnAssign) and not statement.target.id.startswith("_"):
            doc = following.value.value if isinstance(following, ast.Expr) else ""
            found[statement.target.id] = (statement.annotation, statement.value, doc)
    return found


def code(node):
    return f"`{ast.unparse(node)}`" if node else ""


def signature(node):
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{node.name}({arguments}) -> {ast.unparse(node.returns)}"


def function_section(function):
    node, rows = definition(function), []
    command = CLI.commands.get(function.__name__)
    options = {flag: each for each in command.params for flag in each.opts} if command else {}

    def meaning(name):
        """An argument means what the command's option does."""
        option = options.get(name) or options.get(FLAGS.get(name, f"--{name.replace('_', '-')}"))
        return f"`{spelling(option)}`: {prose(option.help)}" if option and option.help else ""

    defaults = [None] * (len(node.args.args) - len(node.args.defaults)) + node.args.defaults + node.args.kw_defaults
    for argument, default in zip([*node.args.args, *node.args.kwonlyargs], defaults, strict=True):
        rows.append((f"`{argument.arg}`", code(argument.annotation), code(default), meaning(argument.arg)))
    if node.args.kwarg:
        (keywords,) = typing.get_args(function.__annotations__[node.args.kwarg.arg])  # Unpack[a TypedDict]
        declared = declared_attributes(keywords)
        for name in typing.get_type_hints(keywords):
            annotation, _, doc = declared[name]
            rows.append((f"`{name}`", code(annotation), "", prose(doc) or meaning(name)))
    names = [each.arg for each in node.args.args] + (["*", "..."] if node.args.kwonlyargs or node.args.kwarg else [])
    call = f"distcl.{node.name}({', '.join(names)}) -> {ast.unparse(node.returns)}"
    arguments = table(("Argument", "Type", "Default", "Meaning"), rows)
    return f"## {node.name}\n\n    {call}\n\n{prose(ast.get_docstring(node))}\n\n{arguments}"


def class_section(owner):
    node = definition(owner)
    rows = [
        (f"`{name}`", code(annotation), "" if isinstance(default, ast.Call) else code(default), prose(doc))
        for name, (annotation, default, doc) in declared_attributes(owner).items()
    ]
    methods = []
    for member in node.body:
        if not isinstance(member, ast.FunctionDef) or member.name.startswith("_"):
            continue
        doc = prose(ast.get_docstring(member))
        if "property" in map(ast.unparse, member.decorator_list):
            rows.append((f"`{member.name}`", code(member.returns), "", doc))
        else:
            methods.append(f"**`{signature(member)}`**\n\n{doc}\n")
    attributes = table(("Attribute", "Type", "Default", "Meaning"), rows)
    return "\n".join([f"## {node.name}\n\n{prose(ast.get_docstring(node))}\n", attributes, *methods])
