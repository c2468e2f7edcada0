"""The manifest beside pre-training records. It is written last, so it marks them as complete."""

import dataclasses
import os
from typing import Self

from ..errors import DataError
from ..io import files
from ..io.tfrecords import RecordFile
from ..tokenization.vocabulary import Vocabulary

FORMAT_VERSION = 3
SUFFIX = ".manifest.json"
UNFINISHED_SUFFIX = ".unfinished"  # of the work folder in which records are built


@dataclasses.dataclass
class Manifest:
    max_seq_length: int
    max_predictions_per_seq: int
    vocabulary: Vocabulary
    files: list[RecordFile]

    def write(self, name: str) -> None:
        indexes = [vars(file) | {"path": os.path.basename(file.path)} for file in self.files]
        content = {
            "format_version": FORMAT_VERSION,
            "records": sum(file.count for file in self.files),
            "max_seq_length": self.max_seq_length,
            "max_predictions_per_seq": self.max_predictions_per_seq,
            "files": indexes,
            "vocabulary": self.vocabulary.to_json(),
        }
        files.write_json(name + SUFFIX, content, indent=None)

    @classmethod
    def find(cls, name: str) -> Self | None:
        """Reads the manifest of the records written as `name`. Returns None if there is none."""
        path, folder = name + SUFFIX, os.path.dirname(name)
        if not files.is_file(path):
            return None
        content = files.read_json(path)
        try:
            if content["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} was written by a newer bertkit. Upgrade bertkit to read it."
                )
            return cls(
                content["max_seq_length"],
                content["max_predictions_per_seq"],
                Vocabulary.from_json(content["vocabulary"]),
                [
                    RecordFile(**f | {"path": os.path.join(folder, os.path.basename(f["path"]))})
                    for f in content["files"]
                ],
            )
        except (AttributeError, KeyError, TypeError):
            raise DataError(f"{path} is damaged. Remove it, or create the records again.") from None
