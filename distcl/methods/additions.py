"""Which of distcl's additions a method takes. They are settings of every method, and `training` applies them."""

import inspect
from dataclasses import dataclass
from functools import cache

from distcl.config.settings import AnySettings, MethodSettings
from distcl.methods.base import AnyMethod
from distcl.methods.lvt import LvtSettings

NAMES = ("readout", "adjust_logits", "averaging", "distil_from", "teacher_weight", "teacher_temperature")


@dataclass(frozen=True)
class Additions:
    """Those that act. Each is off by default."""

    discriminant: bool = False
    adjust_logits: bool = False
    averaging: float = 0
    teacher_weight: float = 0
    teacher_temperature: float = 1

    @property
    def needs_teacher(self) -> bool:
        return bool(self.discriminant or self.averaging or self.teacher_weight)

    def __bool__(self) -> bool:
        return self.needs_teacher or self.adjust_logits


def additions_of(method: type[AnyMethod], settings: AnySettings) -> Additions:
    options: MethodSettings = settings.method
    taken = set(NAMES) - redeclared(method.Options) - declined(method, settings).keys()
    distils = "distil_from" in taken and options.distil_from == "teacher"
    return Additions(
        "readout" in taken and options.readout != "head",
        "adjust_logits" in taken and options.adjust_logits,
        options.averaging if "averaging" in taken else 0,
        *(options.teacher_weight_and_temperature() if distils else ()),
    )


@cache
def redeclared(options: type[MethodSettings]) -> frozenset[str]:
    """The additions' names that a user's `Options` declares anew. Those have the user's own meaning."""
    if issubclass(options, LvtSettings):  # the names always meant the additions there, so this only sets a default
        return frozenset()
    return own_options(options).intersection(NAMES)


def own_options(options: type[MethodSettings]) -> frozenset[str]:
    """The names that a user's classes declare."""
    own_classes = (each for each in options.__mro__ if not each.__module__.startswith("distcl."))
    return frozenset(name for each in own_classes for name in inspect.get_annotations(each))


def declined(method: type[AnyMethod], settings: AnySettings) -> dict[str, str]:
    """The additions' settings that cannot act on this method, each with its cause."""
    causes = dict(method.declined_additions)
    if not method.keeps_memory or settings.memory.size == 0 or getattr(settings.method, "replay_ratio", 1) == 0:
        causes["adjust_logits"] = "no exemplars are replayed"
    if getattr(settings.model, "frozen", False):
        causes["averaging"] = "model.frozen is true"
    if method.closed_form:
        causes = dict.fromkeys(NAMES, "the method takes no training steps, and is itself only a read-out")
    if "distil_from" in causes or settings.method.distil_from != "teacher":
        cause = causes.get("distil_from", "method.distil_from is not teacher")
        causes = {"teacher_weight": cause, "teacher_temperature": cause} | causes
    return {name: cause for name, cause in causes.items() if name not in redeclared(method.Options)}


def idle_settings(method: type[AnyMethod], settings: AnySettings, task: int) -> set[str]:
    """As `Method.idle_settings`, with the additions' settings. The read-out always acts, whatever the method says."""
    ours = {name: f"method.{name}" for name in NAMES if name not in redeclared(method.Options)}
    idle = set(method.idle_settings(settings, task)) - {ours.get("readout")}
    names = {*declined(method, settings), *(set(ours) - {"readout"} if task == 1 else ())}
    return idle | {ours[name] for name in names}
