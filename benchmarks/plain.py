"""The baseline of `speed.py`: our networks and losses, run as PyTorch code usually is.

That is eager float32 with PyTorch's own layers, layout and Adam, and on a GPU with TF32 and cuDNN's
search. As a script, it translates a folder with a ResNet-9, as CycleGAN's test script would:

python benchmarks/plain.py FOLDER OUT
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from ugac.methods.base import Batch
from ugac.nets.cascade import Bilinear, ResConv
from ugac.nets.convolution import Conv
from ugac.nets.generator import Slab
from ugac.nets.layers import Enlarge, ImageNorm
from ugac.nets.resnet import ResNetSettings

torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True


class InstanceNorm(nn.Module):
    def forward(self, x):
        return nn.functional.instance_norm(x)


_STOCK = {
    ImageNorm: InstanceNorm,
    Enlarge: lambda: nn.Upsample(scale_factor=2),
    Bilinear: lambda: nn.UpsamplingBilinear2d(scale_factor=2),
}


def with_stock_layers(network):
    for module in list(network.modules()):
        if isinstance(module, Conv):
            module.__class__ = nn.Conv2d
        for name, child in module.named_children():
            if type(child) in _STOCK:
                setattr(module, name, _STOCK[type(child)]())
    return network


def as_printed(method):
    """Evaluate each cascade block's main branch twice, as the paper's listing does."""

    def once_more(block, inputs):
        block.main(*inputs)

    for module in method.modules():
        if isinstance(module, ResConv):
            module.register_forward_pre_hook(once_more)


def training_step(method, a, b):
    """Return a call that updates both sets of networks once."""
    batch = Batch(a.contiguous(), b.contiguous(), torch.tensor(10**6, device=a.device))
    generators, discriminators = (
        torch.optim.Adam(nets.parameters(), 2e-4, (0.5, 0.999))
        for nets in (method.generators, method.discriminators)
    )

    def update(optimizer, losses):
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()

    def step():
        out = method.generate(batch)
        method.discriminators.requires_grad_(False)
        update(generators, method.generator_losses(batch, out))
        method.discriminators.requires_grad_(True)
        detached = {name: tensor.detach() for name, tensor in out.items()}
        update(discriminators, method.discriminator_losses(batch, detached))

    return step


def resnet_9(device):
    """Return a call from N×H×W×3 float32 arrays to their translations."""
    network = with_stock_layers(ResNetSettings().build(Slab(3), Slab(3), heads=False)).to(device)

    @torch.no_grad()
    def translate(images):
        batch = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous()
        return network(batch).mean.permute(0, 2, 3, 1).cpu().numpy()

    return translate


def main(folder, out):
    translate = resnet_9("cuda" if torch.cuda.is_available() else "cpu")
    Path(out).mkdir(exist_ok=True)
    for path in sorted(Path(folder).iterdir()):
        (result,) = translate(np.float32(Image.open(path))[None] / 255)
        Image.fromarray(np.uint8(255 * result)).save(Path(out) / path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
