"""`ugac.import_model`: generators that CycleGAN's or CUT's code saved, as a model file."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ugac.convert.pth_file import HoldsCode, read_state
from ugac.data.normalization import DIRECTIONS, Domain
from ugac.inference.model_file import Model, ModelCard
from ugac.inference.translator import Translator
from ugac.io.paths import AnyPath, as_path
from ugac.nets.generator import Generator, Slab
from ugac.nets.imported import ImportedResNetSettings, ImportedUNetSettings, NormName
from ugac.nets.layers import AffineImageNorm
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

Layer = dict[str, Tensor]  # a module's tensors, by their last name
Architecture = ImportedResNetSettings | ImportedUNetSettings

_KEY = re.compile(r"(?:module\.|_orig_mod\.)*model((?:\.(?:\d{1,3}|model|conv_block))+)\.([a-z_]+)")
_NOT_A_GENERATOR = (
    "is not a ResNet or U-Net generator of pytorch-CycleGAN-and-pix2pix or CUT. Give a file such "
    "as latest_net_G_A.pth or latest_net_G.pth."
)


def import_model(
    file: AnyPath,
    *,
    out: AnyPath | None = None,
    back: AnyPath | None = None,
    running_statistics: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Translator:
    """Return the generator in `file` as a translator from A to B; `back` holds that from B to A.

    `out` gets the model file. Batch norm goes by each image, as the authors' test script has it,
    or with `running_statistics` as their `--eval` does.
    """
    display, paths = Display(quiet), [as_path(path) for path in (file, back) if path is not None]
    if out is not None and as_path(out).exists():
        raise UgacError(f"{out}: exists, and would be lost. Remove it, or choose another --out.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UgacError(
            f"{back}: is given for both directions. --back takes the run's other generator."
        )
    found = [_generator(path, running_statistics) for path in paths]
    (architecture, channels, _), (other, other_channels, _) = found[0], found[-1]
    if back is not None and (other, other_channels) != (architecture, channels[::-1]):
        raise UgacError(
            f"{back}: is not the reverse generator of {file}. Give two files of one run."
        )
    a, b = (Domain(channels=count, dtype="uint8", low=0, high=255) for count in channels)
    generators = {name: net for name, (*_, net) in zip(DIRECTIONS, found, strict=False)}
    card = ModelCard(
        method="imported",
        generator=architecture,
        heads=False,
        directions=tuple(generators),
        a=a,
        b=b,
        steps_done=0,
        steps_planned=0,
    )
    translator = Translator(Model(card, generators), device)
    display.say(f"Found {architecture}, from {a.channels} to {b.channels} channel(s).")
    if architecture.norm == "affine":
        display.say(
            "Batch norm uses each image's own statistics, as in test.py. To use the running "
            "ones, pass --eval."
        )
    if out is not None:
        translator.save(out)
        display.say(f"Wrote {out}. It works at each input's own size; nothing is resized.")
    return translator


def _generator(path: Path, running: bool) -> tuple[Architecture, tuple[int, int], Generator]:
    layers = _layers(path)
    try:
        architecture, channels = _architecture(layers, running)
        with torch.device("meta"):  # a stated size is not trusted with memory
            generator = architecture.build(Slab(channels[0]), Slab(channels[1]), heads=False)
        _fill(generator, layers, architecture.norm)
    except (ValidationError, ValueError, LookupError, RuntimeError) as error:
        raise UgacError(f"{path}: {_NOT_A_GENERATOR}") from error
    return architecture, channels, generator


def _layers(path: Path) -> list[Layer]:
    """Return the modules that hold tensors, in the order in which they act."""
    try:
        state = read_state(path)
    except HoldsCode as error:
        raise UgacError(
            f"{path}: holds code or objects, or is no PyTorch file, and was not run. Give a file "
            "of weights alone, from torch.save(generator.state_dict(), ...)."
        ) from error
    except Exception as error:  # a damaged archive raises many types
        cause = "does not exist" if not path.exists() else "is damaged, or is no PyTorch file"
        raise UgacError(f"{path}: {cause}. Give an intact .pth file.") from error
    layers: dict[tuple[int, ...], Layer] = defaultdict(dict)
    for key, tensor in state.items() if isinstance(state, Mapping) else [("", None)]:
        if not (match := _KEY.fullmatch(str(key))) or not isinstance(tensor, Tensor):
            raise UgacError(f"{path}: {_NOT_A_GENERATOR}")
        if not tensor.isfinite().all():
            raise UgacError(f"{path}: holds NaN or infinite weights. Give an earlier checkpoint.")
        layers[tuple(map(int, re.findall(r"\d+", match[1])))][match[2]] = tensor.float()
    return [layers[place] for place in sorted(layers)]


def _is_convolution(layer: Layer) -> bool:
    return "weight" in layer and layer["weight"].ndim == 4


def _is_batch_norm(layer: Layer) -> bool:
    """Old files also hold running statistics for instance norm, which has no weight."""
    return "weight" in layer and layer["weight"].ndim == 1


def _architecture(layers: list[Layer], running: bool) -> tuple[Architecture, tuple[int, int]]:
    convolutions = list(filter(_is_convolution, layers))
    (width, inputs, kernel, _), last = convolutions[0]["weight"].shape, convolutions[-1]["weight"]
    # Only before instance norm do the authors give a convolution its bias.
    norm: NormName = "instance" if "bias" in convolutions[0] else "none"
    if any(map(_is_batch_norm, layers)):
        norm = "none" if running else "affine"
    if kernel == 4:
        unet = ImportedUNetSettings(width=width, levels=len(convolutions) // 2, norm=norm)
        return unet, (inputs, last.shape[1])
    filters = {layer["filt"].shape[-1] for layer in layers if "filt" in layer}
    blocks = (len(convolutions) - 6) // 2
    resnet = ImportedResNetSettings(
        width=width, blocks=blocks, norm=norm, blurs_down=3 in filters, blurs_up=4 in filters
    )
    return resnet, (inputs, last.shape[0])


def _fill(generator: Generator, layers: list[Layer], norm: NormName) -> None:
    """Give each of the generator's layers the file's next weights."""
    kinds = nn.Conv2d, nn.ConvTranspose2d, AffineImageNorm
    modules = [module for module in generator.modules() if isinstance(module, kinds)]
    weighted = [layer for layer in layers if "weight" in layer]
    for module in modules:
        layer = weighted.pop(0)
        assert module.bias is not None
        weight, bias = layer["weight"], layer.get("bias", torch.zeros(len(module.bias)))
        if isinstance(module, AffineImageNorm):
            weight, bias = weight.view(-1, 1, 1), bias.view(-1, 1, 1)
        elif norm == "none" and weighted and _is_batch_norm(weighted[0]):
            folded = weighted.pop(0)
            gain = folded["weight"] / (folded["running_var"] + 1e-5).sqrt()
            weight = weight * gain.view((-1, 1, 1) if module.transposed else (-1, 1, 1, 1))
            bias = (bias - folded["running_mean"]) * gain + folded["bias"]
        module.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    if weighted:
        raise ValueError("layers are left over")
