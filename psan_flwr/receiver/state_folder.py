"""A method's state at one receiver, saved by round so that a run can be resumed."""

from dataclasses import dataclass
from pathlib import Path

from psan_flwr import storage
from psan_flwr.errors import StorageError
from psan_flwr.storage import Arrays


@dataclass(frozen=True)
class StateFolder:
    """One receiver's folder for one run."""

    path: Path
    is_durable: bool = True

    def load(self, before: float = float("inf")) -> Arrays:
        """Return the state from the last round before that one, or none."""
        earlier = [number for number in self._rounds() if number < before]
        if not earlier:
            return {}
        data = (path := self._file(max(earlier))).read_bytes()
        if not storage.is_intact(data):
            raise StorageError(f"{path} is damaged, so this method's state is lost.")
        return storage.unpack(data)[0]

    def save(self, state: Arrays, number: int, checkpointed: int) -> None:
        """Keep a round's state, and the one that a resume after `checkpointed` would need."""
        content = storage.with_checksum(state, {"seal": storage.BLANK_CHECKSUM})
        storage.write_file(self._file(number), content, durable=self.is_durable)
        oldest = max((each for each in self._rounds() if each <= checkpointed), default=0)
        for stale in (each for each in self._rounds() if not oldest <= each <= number):
            self._file(stale).unlink()

    def has(self, number: int) -> bool:
        """Return whether it holds the state after that round, even an empty one."""
        return self._file(number).exists()

    def _rounds(self) -> list[int]:
        return [int(path.stem) for path in self.path.glob("[0-9]*.safetensors")]

    def _file(self, number: int) -> Path:
        return self.path / f"{number}.safetensors"
