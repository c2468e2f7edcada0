"""Options that say which model to open, and where to run it."""

import dataclasses
import os

from ..errors import UsageError, flag
from .fields import Inherit, Options, option


@dataclasses.dataclass
class DeviceOptions(Options):
    init_checkpoint: str | None = option(
        None,
        "The model to start from: a Hugging Face name or folder, a TF1 checkpoint (prefix, folder "
        "or zip), or an earlier --output_dir.",
        path="model",
        inherit=Inherit.NEVER,
    )
    bert_config_file: str | None = option(
        None,
        "The model's config file, if the checkpoint has none.",
        path="model",
        inherit=Inherit.NEVER,
    )
    vocab_file: str | None = option(
        None,
        "The vocabulary file, if the checkpoint has none.",
        path="model",
        inherit=Inherit.NEVER,
    )
    do_lower_case: bool | None = option(
        None, "Convert the text to lower case. Default: inferred from the vocabulary.", free=True
    )
    max_seq_length: int = option(
        128,
        "The maximum number of tokens in a sequence, including [CLS] and [SEP].",
        least=5,
        remembered=True,
    )
    precision: str = option(
        "float32",
        "The precision of the encoder's arithmetic (mixed precision). Weights are always float32, "
        "and a run that trains also predicts in float32. Default: float32, but --recipe=auto "
        "trains in bfloat16 on a device that is faster in it.",
        choices=("float32", "bfloat16", "float16"),
    )
    skip_padding: bool = option(
        True,
        "Skip the computation on padding tokens. Always off on a TPU, and on GPUs with "
        "--deterministic.",
        free=True,
    )
    static_shapes: bool | None = option(
        None,
        "Compile each step with XLA. Default: true on a GPU or TPU, and always with JAX.",
        free=True,
    )
    backend: str | None = option(
        None,
        "The Keras backend that computes the model. A run that one backend began can continue on "
        "the other. Default: tensorflow, or in Python the backend that Keras is on.",
        choices=("tensorflow", "jax"),
        free=True,
    )
    device: str = option(
        "auto",
        "`auto` uses any GPU or TPU, and refuses a long training that would leave one idle. `cpu` "
        "uses the CPU.",
        choices=("auto", "cpu"),
        free=True,
    )
    num_replicas: int | None = option(
        None,
        "The number of GPUs, or of logical CPUs, to use. Default: all GPUs, or else one CPU.",
        least=1,
        free=True,
    )
    tpu: str | None = option(
        None, "The TPU to use: its name, `local` on a TPU VM, or grpc://host:port.", free=True
    )
    tpu_zone: str | None = option(None, "The zone of a TPU that is given by name.", free=True)
    gcp_project: str | None = option(None, "The project of a TPU that is given by name.", free=True)
    use_tpu: bool | None = option(
        None,
        "Use the TPU given by --tpu_name or --master. Accepted for compatibility with Google's "
        "scripts.",
        free=True,
    )
    tpu_name: str | None = option(
        None, "The same as --tpu. Accepted for compatibility with Google's scripts.", free=True
    )
    master: str | None = option(
        None,
        "The same as --tpu=grpc://host:port. Accepted for compatibility with Google's scripts.",
        free=True,
    )
    num_tpu_cores: int | None = option(
        None, "Fail unless the TPU has this many cores.", least=1, free=True
    )
    deterministic: bool = option(
        False,
        "Make a run on GPUs reproducible bit for bit, as it is on a CPU. This is slower.",
        free=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tpu and self.use_tpu is False:
            raise UsageError(f"{flag('tpu')} contradicts {flag('use_tpu', False)}. Leave one out.")
        if self.use_tpu is not False:
            self.tpu = self.tpu or self.tpu_name or self.master
        if self.use_tpu and not self.tpu:
            self.tpu = os.environ.get("TPU_NAME") or "local"
        if self.tpu and self.device == "cpu":
            raise UsageError(f"{flag('tpu')} contradicts {flag('device', 'cpu')}. Leave one out.")
        if self.tpu:
            self.require_fit_for_tpu()

    def require_fit_for_tpu(self) -> None:
        if self.skip_padding and "skip_padding" in self.given:
            raise UsageError(
                f"A TPU needs one fixed shape, so it cannot {flag('skip_padding')}. Leave that out."
            )
        if self.precision == "float16":
            raise UsageError(f"A TPU has no float16. Use {flag('precision', 'bfloat16')}.")

    def require_backend(self, running: str) -> None:
        """`running` is the backend that Keras was imported with, which a process cannot change."""
        if self.backend not in (None, running):
            raise UsageError(
                f"Keras is on {running} in this process, so it cannot use "
                f"{flag('backend', self.backend)}. Start Python with the environment variable "
                f"KERAS_BACKEND={self.backend}."
            )
        if running == "jax" and self.tpu not in (None, "local"):
            raise UsageError(
                f"JAX cannot reach a TPU by its name. Run this on each of the TPU's hosts, with "
                f"{flag('tpu', 'local')}."
            )
        if running == "jax" and self.static_shapes is False:
            raise UsageError(f"JAX compiles each step. Leave out {flag('static_shapes', False)}.")

    def replicas_among(self, gpus: int) -> int:
        if gpus and (self.num_replicas or 0) > gpus:
            raise UsageError(
                f"{flag('num_replicas')} is {self.num_replicas}, but {gpus} GPUs are visible. "
                "Lower it."
            )
        return self.num_replicas or max(gpus, 1)
