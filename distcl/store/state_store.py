"""The files of a folder's states. A state's key is a hash of everything that it depends on.

states/KEY.safetensors            after a task; deleted once no run needs it
states/KEY.progress.safetensors   part of the way through that task
scores/KEY.json                   the state's scores; never deleted
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from distcl.metrics import Scores
from distcl.store.folder import Folder
from distcl.store.formats import upgrade_scores


class StateStore:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @staticmethod
    def file_name(key: str, progress: bool = False) -> str:
        return f"states/{key}{'.progress' if progress else ''}.safetensors"

    def read(self, key: str, progress: bool = False) -> bytes | None:
        return self.folder.read(self.file_name(key, progress))

    def write_progress(self, key: str, content: bytes) -> None:
        self.folder.write(self.file_name(key, progress=True), content)

    def write(self, key: str, content: bytes, scores: Scores) -> None:
        self.folder.write(self.file_name(key), content)
        # One file for each training, so that a repeated one shows in the count.
        name, repeat = key, 1
        while self.folder.read(f"scores/{name}.json") is not None:
            name, repeat = f"{key}.{repeat + 1}", repeat + 1
        self.write_scores(name, scores)
        self.drop(key, progress=True)

    def write_scores(self, key: str, scores: Scores) -> None:
        self.folder.write_json(f"scores/{key}.json", asdict(scores))

    def scores(self, key: str) -> Scores | None:
        document = self.folder.read_json(f"scores/{key}.json")
        return None if document is None else Scores(**upgrade_scores(document))

    def all_scores(self) -> list[Scores]:
        with ThreadPoolExecutor(16) as pool:  # an object store is slow to answer
            return [scores for scores in pool.map(self.scores, self.scored_keys()) if scores]

    def unfinished_keys(self) -> set[str]:
        return {name.partition(".")[0] for name in self.folder.names("states") if ".progress" in name}

    def scored_keys(self) -> set[str]:
        return {name.partition(".")[0] for name in self.folder.names("scores")}

    def stored_keys(self) -> set[str]:
        return {name.partition(".")[0] for name in self.folder.names("states") if ".progress" not in name}

    def tasks_trained(self) -> int:
        return len(self.folder.names("scores"))

    def drop(self, key: str, progress: bool = False) -> None:
        self.folder.delete(self.file_name(key, progress))

    def drop_stale_progress(self) -> None:
        """A kill can leave a task's progress behind after its state was stored."""
        for key in self.unfinished_keys() & self.stored_keys():
            self.drop(key, progress=True)
