"""Adds a task's classes to a method, whether or not its own `grow` sees to the head."""

from torch import nn

from distcl.config.settings import MethodSettings
from distcl.errors import InputError
from distcl.methods.base import Method


class _MissingHead:
    """Stands in until the method makes a head. One with a network and read-out of its own may never need one."""

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: object) -> None:
        raise InputError("The method's grow made no self.head. Call super().grow(new_classes) in it, or make the head.")


def add_classes(method: Method[MethodSettings], new_classes: int) -> None:
    earlier_head, tasks = method.head, len(method.classes_by_task)
    method.grow(new_classes)
    head = method.head
    # The stock `grow` made the head, and has not been called this time.
    left_behind = head is earlier_head and isinstance(head, nn.Linear) and 0 < tasks == len(method.classes_by_task)
    if (head is None or left_behind) and type(method).classify is Method.classify:
        Method.grow(method, new_classes)
    elif head is None:
        method.head = _MissingHead()
