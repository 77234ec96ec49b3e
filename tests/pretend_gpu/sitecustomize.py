"""With this folder on PYTHONPATH, every process that imports torch gets the cards in $PRETEND_GPUS, such as L4,L4."""

import importlib.util
import os
import sys


class AfterTorch:
    """Waits for that import, since most of Ray's processes never make it."""

    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def load_and_pretend(module):
            load(module)
            from pretend_cuda import pretend_gpus

            self.for_life = pretend_gpus(*os.environ["PRETEND_GPUS"].split(","))
            self.for_life.__enter__()

        spec.loader.exec_module = load_and_pretend
        return spec


if os.environ.get("PRETEND_GPUS"):
    sys.meta_path.insert(0, AfterTorch())
