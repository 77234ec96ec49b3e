"""Which of distcl's additions a method takes. They are settings of every method, and `training` applies them."""

import inspect
from dataclasses import dataclass
from functools import cache

from distcl.config.settings import AnySettings, MethodSettings
from distcl.methods.base import AnyMethod
from distcl.methods.lvt import LvtSettings

_ROTATIONS = ("rotations", "rotation_weight")
_FROM_TASK_2 = ("adjust_logits", "averaging", "distil_from", "teacher_weight", "teacher_temperature")
NAMES = ("readout", *_ROTATIONS, *_FROM_TASK_2)


@dataclass(frozen=True)
class Additions:
    """Those that act. Each is off by default."""

    discriminant: bool = False
    adjust_logits: bool = False
    averaging: float = 0
    rotations: float = 0
    rotation_weight: float = 0
    teacher_weight: float = 0
    teacher_temperature: float = 1

    @property
    def needs_teacher(self) -> bool:
        return bool(self.discriminant or self.averaging or self.teacher_weight)

    def __bool__(self) -> bool:
        return self.needs_teacher or self.adjust_logits or self.rotations > 0


def additions_of(method: type[AnyMethod], settings: AnySettings) -> Additions:
    options: MethodSettings = settings.method
    taken = set(NAMES) - redeclared(method.Options) - declined(method, settings).keys()
    distils = "distil_from" in taken and options.distil_from == "teacher"
    return Additions(
        "readout" in taken and options.readout != "head",
        "adjust_logits" in taken and options.adjust_logits,
        options.averaging if "averaging" in taken else 0,
        *((options.rotations, options.rotation_weight) if "rotations" in taken else (0, 0)),
        *(options.teacher_weight_and_temperature() if distils else ()),
    )


@cache
def redeclared(options: type[MethodSettings]) -> frozenset[str]:
    """The additions' names that a user's `Options` declares anew. Those have the user's own meaning."""
    # In a subclass of LVT the other names have always meant the additions, so declaring one only sets its default.
    return own_options(options).intersection(_ROTATIONS if issubclass(options, LvtSettings) else NAMES)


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
        causes |= dict.fromkeys(("averaging", *_ROTATIONS), "model.frozen is true")
    if "rotations" in redeclared(method.Options):
        causes["rotation_weight"] = "the method declares method.rotations itself"
    elif not settings.method.rotations:
        causes["rotation_weight"] = "method.rotations is 0"
    if method.closed_form:
        causes = dict.fromkeys(NAMES, "the method takes no training steps, and is itself only a read-out")
    if "distil_from" in causes or settings.method.distil_from != "teacher":
        cause = causes.get("distil_from", "method.distil_from is not teacher")
        causes = {"teacher_weight": cause, "teacher_temperature": cause} | causes
    return {name: cause for name, cause in causes.items() if name not in redeclared(method.Options)}


def idle_settings(method: type[AnyMethod], settings: AnySettings, task: int) -> set[str]:
    """As `Method.idle_settings`, with the additions' settings. Some act in task 1, whatever the method says."""
    ours = {name: f"method.{name}" for name in NAMES if name not in redeclared(method.Options)}
    idle = set(method.idle_settings(settings, task)) - {ours.get(name) for name in ("readout", *_ROTATIONS)}
    names = {*declined(method, settings), *(ours.keys() & _FROM_TASK_2 if task == 1 else ())}
    return idle | {ours[name] for name in names}
