"""A head that no task declares. It is served with its outputs as they are."""

from ..interface import Task
from ..modeling import Head, Pretrained


class OwnHead(Task):
    head = Head

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return False
