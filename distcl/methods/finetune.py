"""Fine-tuning: each task on its own images, with nothing against forgetting. The lower bound."""

from distcl.config.settings import MethodSettings
from distcl.methods.base import Method


class Finetune(Method[MethodSettings]):
    revision = 1
    keeps_memory = False
