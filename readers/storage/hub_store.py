"""Files on the Hugging Face Hub, whose API allows some hundred calls in five minutes."""

from collections.abc import Generator
from typing import Any

from .store import Status, Store
from .urls import ChangedError

#: The commit that this process reads of each repository and branch. Building a reader forgets them.
commits: dict[tuple[Any, ...], str] = {}


class HubStore(Store):
    """Reads at one commit. That cannot change, so the client's cache may answer, and no range needs a check."""

    def __init__(self, url: str, system: Any, path: str) -> None:
        super().__init__(url, system, path)
        self._pinned = ""

    def _at_commit(self) -> str:
        if not self._pinned:
            from huggingface_hub import HfApi

            file = self.system.resolve_path(self.path)
            if (key := (self.system.endpoint, file.repo_type, file.repo_id, file.revision)) not in commits:
                api = HfApi(endpoint=self.system.endpoint, token=self.system.token)
                commits[key] = str(api.repo_info(file.repo_id, repo_type=file.repo_type, revision=file.revision).sha)
            kind = "" if file.repo_type == "model" else f"{file.repo_type}s/"
            self._pinned = f"{kind}{file.repo_id}@{commits[key]}/{file.path_in_repo}"
        return self._pinned

    def _info(self) -> Any:
        return self.system.info(self._at_commit())

    def _range(self, start: int, end: int) -> bytes:
        return self.system.cat_file(self._at_commit(), start=start, end=end, cache_type="none")  # type: ignore[no-any-return]

    def pieces(self, start: int, end: int, status: Status) -> Generator[tuple[int, bytes], None, None]:
        if self.status()[:2] != status[:2]:
            raise ChangedError(self.url)
        yield start, self._range(start, end)
