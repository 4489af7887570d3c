"""The public name of the memory model. Its code is in ``memory/``, where preparing a run can reach it too."""

from ..memory.learning.model import MemoryModel

__all__ = ["MemoryModel"]
