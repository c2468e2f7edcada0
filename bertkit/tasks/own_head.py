"""A head that no task declares. It is served with its outputs as they are."""

from ..interface import Signature, Task
from ..modeling import Head, Pretrained


class OwnHead(Task):
    head = Head

    def signatures(self) -> dict[str, Signature]:
        return super().signatures() | self.pair_if_in_doubt()

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return False
