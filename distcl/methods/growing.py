"""Gives a method the outputs for a new task, whichever of them its own `grow` makes."""

from torch import nn

from distcl.errors import InputError
from distcl.methods.additions import additions_of
from distcl.methods.base import AnyMethod, Method
from distcl.models.discriminant import CompactDiscriminant, Discriminant


class _MissingHead:
    """Stands in until the method makes a head. One with a network and read-out of its own may never need one."""

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: object) -> None:
        raise InputError("The method's grow made no self.head. Call super().grow(new_classes) in it, or make the head.")


def add_classes(method: AnyMethod, new_classes: int) -> None:
    """Calls the method's `grow`, and grows the standard head if that override did not, and any discriminant."""
    earlier_head, tasks = method.head, len(method.classes_by_task)
    method.grow(new_classes)
    head = method.head
    # The stock `grow` made the head, and has not been called this time.
    left_behind = head is earlier_head and isinstance(head, nn.Linear) and 0 < tasks == len(method.classes_by_task)
    if (head is None or left_behind) and type(method).classify is Method.classify:
        Method.grow(method, new_classes)
    elif head is None:
        method.head = _MissingHead()
    if additions_of(type(method), method.settings).discriminant:
        kind = Discriminant if method.options.readout == "discriminant" else CompactDiscriminant
        discriminant = getattr(method, "discriminant", kind())
        if not isinstance(discriminant, Discriminant):
            raise InputError("method.readout=discriminant needs self.discriminant, which the method uses. Rename that.")
        discriminant.grow(new_classes, method.backbone.width)
        method.discriminant = discriminant
