"""Recipes: YAML files that extend one another, and `dotted.key=value` overrides on top."""

import difflib
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from ssl_asr.config.settings import Settings
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, read_text

Tree = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]

MAX_RECIPE_CHARACTERS = 100_000
MAX_DEPTH = 16  # of nesting, and of `extends`

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)  # YAML 1.2: 5e-5 is a number, and `no` is Norwegian
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def parse_yaml(text: str, origin: object) -> Any:
    if len(text) > MAX_RECIPE_CHARACTERS:
        raise UserError(f"{origin}: longer than {MAX_RECIPE_CHARACTERS:,} characters; is this a recipe?")
    try:
        depth = 0
        for event in _yaml().parse(text):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, AliasEvent):
                raise UserError(
                    f"{origin}:{event.start_mark.line + 1}: recipes nest at most {MAX_DEPTH} deep, "
                    "and share settings with `extends`, not YAML aliases"
                )
        return _yaml().load(text)
    except YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise UserError(f"{origin}{line}: not valid YAML: {getattr(error, 'problem', error)}") from None


def to_yaml(tree: Tree) -> str:
    _yaml().dump(tree, text := io.StringIO())
    return text.getvalue()


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Nested mappings -> one mapping with dotted keys."""
    flat = {}
    for key, value in tree.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return flat


def nest(flat: Mapping[str, Any]) -> Tree:
    tree: Tree = {}
    for key, value in flat.items():
        *sections, leaf = key.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        branch[leaf] = value
    return tree


@dataclass
class Request:
    """The settings that a user asked for, by dotted key, and where each was said. Later ones win."""

    values: Tree = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def add(self, tree: Mapping[str, Any], origin: str = "") -> None:
        for key, value in flatten(tree).items():
            if key.endswith(".kind") and self.values.get(key, value) != value:
                self.drop(key.removesuffix(".kind"))  # another kind has other keys
            self.values[key], self.origins[key] = value, origin

    def drop(self, *sections: str) -> None:
        prefixes = tuple(f"{section}." for section in sections)
        self.values = {key: value for key, value in self.values.items() if not f"{key}.".startswith(prefixes)}

    def add_overrides(self, overrides: Overrides) -> None:
        if isinstance(overrides, Mapping):
            self.add(overrides)
            return
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                raise UserError(f"{override}: expected a setting as dotted.key=value")
            try:
                value = parse_yaml(text, key)
            except UserError:
                value = text  # such as an alphabet that starts with a quotation mark
            literal = isinstance(value, str | dict | None) and text != "null" and not text.startswith("{")
            self.add({key.strip(): text if literal else value})

    def add_recipe(self, name: PathLike, verb: str, beside: Path = Path(), depth: int = 0) -> None:
        """`name` is a file, or one of the verb's shipped recipes, or a shipped fragment."""
        places = beside / name, SHIPPED / verb / f"{name}.yaml", SHIPPED / "configs" / f"{name}.yaml"
        path = next((place for place in places if place.is_file()), None)
        if path is None:
            shipped = ", ".join(sorted(recipe.stem for recipe in (SHIPPED / verb).glob("*.yaml")))
            raise UserError(f"{name}: no such recipe file; `{verb}` ships with {shipped}")
        if depth > MAX_DEPTH:
            raise UserError(f"{path}: `extends` goes in a circle, or more than {MAX_DEPTH} deep")
        text = read_text(path)
        tree = parse_yaml(text, path) or {}
        if not isinstance(tree, dict):
            raise UserError(f"{path}: a recipe is a mapping of keys to values")
        parents = tree.pop("extends", [])
        for parent in parents if isinstance(parents, list) else [parents]:
            self.add_recipe(str(parent), verb, path.parent, depth + 1)
        for key, value in flatten(tree).items():
            self.add({key: value}, f"{path}:{_line_of(key, text)}")

    def resolve[Config: Settings](self, kind: type[Config], chosen: Mapping[str, Any] | None = None) -> Config:
        """The requested values, over those chosen automatically, over the defaults."""
        defaults = {key: value for key, value in _defaults(kind).items() if key.endswith(".kind")}
        try:
            return kind.model_validate(nest({**defaults, **flatten(chosen or {}), **self.values}))
        except ValidationError as error:
            raise UserError(self._blame(error, kind)) from None

    def _blame(self, error: ValidationError, kind: type[Settings]) -> str:
        finding = error.errors()[0]
        # Pydantic puts a union's tag into the path, but a user's keys have none.
        tags = [value for key, value in (_defaults(kind) | self.values).items() if key.endswith(".kind")]
        place = ".".join(str(part) for part in finding["loc"] if part not in tags)
        key = next((key for key in self.values if f"{key}.".startswith(f"{place}.")), place)
        message = f"{place}: {finding['msg']}".replace("Value error, ", "").removeprefix(": ")
        if finding["type"] == "extra_forbidden":
            known = _defaults(kind)
            same_leaf = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
            close = difflib.get_close_matches(key, known, 1, 0.75) or same_leaf
            message = f"{key}: unknown key" + (f"; did you mean {close[0]}?" if close else "")
        return f"{self.origins[key]}: {message}" if self.origins.get(key) else message


def _defaults(kind: type[Settings]) -> Tree:
    return flatten(kind().model_dump(by_alias=True))


def _line_of(key: str, text: str) -> int:
    """The first line that names each part of a dotted key in turn."""
    lines, found = text.splitlines(), 0
    for part in key.split("."):
        found = next((n for n in range(found, len(lines)) if part in lines[n].partition("#")[0]), found)
    return found + 1
