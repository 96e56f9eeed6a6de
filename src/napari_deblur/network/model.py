"""A network with the inputs that it was trained for, and its safetensors file."""

import json
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from napari_deblur.io.atomic import whole_file
from napari_deblur.network.architectures import CompactNet, PaperNet
from napari_deblur.operators.blur import corner
from napari_deblur.solvers.map_estimate import SPARSE, noise_lambdas

FORMAT = 1
WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = ("photograph", "fluorescence-2d", "fluorescence-3d")
MOST_WIDTH = 1024


@dataclass(frozen=True)
class Design:
    """What a model file records beside its weights."""

    architecture: str = "compact"
    widths: tuple[int, ...] = (48, 96, 128)
    alpha: float = SPARSE
    # For "map", each input's λ times the noise variance of an image of unit span.
    # For "richardson_lucy", each input's number of iterations on a dim image.
    strengths: tuple[float, ...] = noise_lambdas(1.0)
    solver: str = "map"
    ndim: int = 2


class Model:
    def __init__(self, design: Design, name: str = "") -> None:
        self.design, self.name = design, name
        inputs, photons = len(design.strengths), design.solver == "richardson_lucy"
        self.net: CompactNet | PaperNet
        with torch.device("cpu"):
            if design.architecture == "paper":
                self.net = PaperNet(inputs, design.widths)
            else:
                self.net = CompactNet(inputs, design.widths, design.ndim, photons)
        layout = torch.channels_last if design.ndim == 2 else torch.channels_last_3d
        self.net.float().to(memory_format=layout).eval()

    def lambdas(self, noise: float) -> tuple[float, ...]:
        return tuple(strength / noise**2 for strength in self.design.strengths)

    def rungs(self, gain: float) -> list[int]:
        """The iterations for an image whose span is `1 / gain` photons; more light bears more."""
        scale = min(max((150 * gain) ** -0.3, 1), 2 if self.design.ndim == 3 else 3)
        return [round(scale * strength) for strength in self.design.strengths]

    def __call__(self, estimates: Tensor, noise: Tensor, traits: Tensor) -> Tensor:
        """Fuse estimates (batch, strengths, *space); `noise` is (batch) or (batch, *space)."""
        space = estimates.shape[2:]
        pairs = zip(space[::-1], self.net.strides[::-1], strict=True)
        extra = [n for size, stride in pairs for n in (0, -size % stride)]
        if noise.ndim == 1:
            noise = noise.reshape(-1, *[1] * len(space))
        elif any(extra):
            noise = functional.pad(noise, extra, mode="replicate")
        if any(extra):
            estimates = functional.pad(estimates, extra, mode="replicate")
        device = estimates.device.type
        with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16(device)):
            image: Tensor = self.net.to(estimates.device)(estimates, noise, traits)
        return image[corner(space)]

    def save(self, path: Path) -> None:
        weights = {
            name: (value.half() if value.ndim > 1 else value).contiguous().cpu()
            for name, value in self.net.state_dict().items()
        }
        record = json.dumps({"format": FORMAT, **asdict(self.design)})
        with whole_file(path) as partial:
            save_file(weights, partial, metadata={"napari-deblur": record})


@cache
def has_bfloat16(device: str) -> bool:
    """Whether the processor computes in bfloat16 itself; emulating it is slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def load_model(source: str | Path) -> Model:
    """A shipped model by its name, or a file that `napari-deblur train` wrote."""
    if source in SHIPPED:
        return _read(WEIGHTS / f"{source}.safetensors", str(source))
    if not Path(source).is_file():
        raise FileNotFoundError(
            f"There is no model file {str(source)!r}. Give the path of one, "
            f"or the name of a shipped model: {', '.join(SHIPPED)}."
        )
    path = Path(source).resolve()
    return _read(path, str(path), path.stat().st_mtime_ns)


@lru_cache(8)
def _read(path: Path, name: str, modified: int = 0) -> Model:
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["napari-deblur"])
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if (version := record.pop("format")) > FORMAT:
            raise ValueError(f"its format is {version}, which needs a newer napari-deblur")
        design = Design(**record | {name: tuple(record[name]) for name in ("widths", "strengths")})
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
