"""A network with the inputs that it was trained for, and its safetensors file."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.network.architectures import ARCHITECTURES
from napari_deblur.solvers.map_estimate import SPARSE, noise_lambdas

FORMAT = 1
WEIGHTS = Path(__file__).parent / "weights"
MOST_WIDTH = 1024


@dataclass(frozen=True)
class Design:
    """What a model file records beside its weights."""

    architecture: str = "compact"
    widths: tuple[int, ...] = (48, 96, 128)
    alpha: float = SPARSE
    # Each input's λ, times the noise variance of an image of unit span.
    strengths: tuple[float, ...] = noise_lambdas(1.0)


class Model:
    def __init__(self, design: Design, name: str = "") -> None:
        self.design, self.name = design, name
        with torch.device("cpu"):
            self.net = ARCHITECTURES[design.architecture](len(design.strengths), design.widths)
        self.net.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def lambdas(self, noise: float) -> tuple[float, ...]:
        return tuple(strength / noise**2 for strength in self.design.strengths)

    def __call__(self, estimates: Tensor, noise: Tensor) -> Tensor:
        """Fuse estimates (batch, strengths, y, x) of any size."""
        height, width = estimates.shape[-2:]
        extra = (0, -width % self.net.stride, 0, -height % self.net.stride)
        padded = functional.pad(estimates, extra, mode="replicate") if any(extra) else estimates
        device = estimates.device.type
        with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16(device)):
            image: Tensor = self.net.to(estimates.device)(padded, noise)
        return image[:, :height, :width]

    def save(self, path: Path) -> None:
        weights = {
            name: (value.half() if value.ndim > 1 else value).contiguous().cpu()
            for name, value in self.net.state_dict().items()
        }
        record = json.dumps({"format": FORMAT, **asdict(self.design)})
        partial = path.with_name(path.name + ".partial")
        save_file(weights, partial, metadata={"napari-deblur": record})
        partial.replace(path)


@cache
def has_bfloat16(device: str) -> bool:
    """Whether the processor computes in bfloat16 itself; emulating it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def shipped_models() -> list[str]:
    return sorted(path.stem for path in WEIGHTS.glob("*.safetensors"))


def load_model(source: str | Path) -> Model:
    """A shipped model by its name, or a file that `napari-deblur train` wrote."""
    if source in shipped_models():
        return _shipped(str(source))
    if not Path(source).is_file():
        raise FileNotFoundError(
            f"There is no model file {str(source)!r}. Give the path of one, "
            f"or the name of a shipped model: {', '.join(shipped_models())}."
        )
    return _read(Path(source), str(Path(source).resolve()))


@cache
def _shipped(name: str) -> Model:
    return _read(WEIGHTS / f"{name}.safetensors", name)


def _read(path: Path, name: str) -> Model:
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["napari-deblur"])
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if (version := record.pop("format")) > FORMAT:
            raise ValueError(f"its format is {version}, which needs a newer napari-deblur")
        design = Design(**{k: tuple(v) if isinstance(v, list) else v for k, v in record.items()})
        if max(design.widths) > MOST_WIDTH or len(design.widths) + len(design.strengths) > 12:
            raise ValueError("it describes a larger network than any that can be trained here")
        if not all(value.isfinite().all() for value in weights.values()):
            raise ValueError("some of its weights are not numbers")
        # Building a network draws random weights, which must not move the caller's sequence.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            model = Model(design, name)
            model.net.load_state_dict(weights)
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{path.name} cannot be used as a model ({error}). "
            "Use a .safetensors file that `napari-deblur train` wrote."
        ) from error
    return model
