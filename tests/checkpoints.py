"""CycleGAN's and CUT's checkpoints, made from their published layouts."""

import torch
from torch.nn import functional as F

WIDTH = 4


class Checkpoint:
    """Draws each layer's weights as it is applied, under the name that the authors give it."""

    def __init__(self, norm, running=False):
        self.state, self.norm_kind, self.running = {}, norm, running
        torch.manual_seed(0)

    def conv(self, name, x, outputs, kernel, *geometry, transposed=False, last=False):
        shape = (x.shape[1], outputs) if transposed else (outputs, x.shape[1])
        weight = torch.randn(*shape, kernel, kernel) / (x.shape[1] * kernel**2) ** 0.5
        self.state[f"{name}.weight"] = weight
        if last or "instance" in self.norm_kind:
            self.state[f"{name}.bias"] = torch.randn(outputs) / 5
        apply = F.conv_transpose2d if transposed else F.conv2d
        return apply(x, weight, self.state.get(f"{name}.bias"), *geometry)

    def norm(self, name, x):
        weight, bias, mean, variance = 0.5 + torch.rand(4, x.shape[1])
        if self.norm_kind in ("batch", "old instance"):
            self.state |= {f"{name}.running_mean": mean, f"{name}.running_var": variance}
            self.state[f"{name}.num_batches_tracked"] = torch.tensor(9)
        if self.norm_kind != "batch":
            return x if self.norm_kind == "none" else F.instance_norm(x)
        self.state |= {f"{name}.weight": weight, f"{name}.bias": bias}
        statistics = (mean, variance) if self.running else (None, None)
        return F.batch_norm(x, *statistics, weight, bias, training=not self.running)

    def filter(self, name, x, taps):
        taps = torch.tensor(taps)
        self.state[f"{name}.filt"] = (taps.outer(taps) / 16).repeat(x.shape[1], 1, 1, 1)
        if len(taps) == 4:
            return F.interpolate(x, scale_factor=2, mode="bilinear")
        return F.conv2d(reflect(x, 1), self.state[f"{name}.filt"], stride=2, groups=x.shape[1])

    def resnet(self, x, outputs, blocks, down=False, up=False, dropout=False):
        def unit(prefix, index, x, *arguments, **options):
            x = self.conv(f"{prefix}.{index}", x, *arguments, **options)
            return self.norm(f"{prefix}.{index + 1}", x)

        x, at = unit("model", 1, reflect(x, 3), WIDTH, 7).relu(), 4
        for _ in range(2):
            x = unit("model", at, x, 2 * x.shape[1], 3, 1 if down else 2, 1).relu()
            x, at = (self.filter(f"model.{at + 3}", x, [1.0, 2, 1]) if down else x), at + 3 + down
        for block in (f"model.{index}.conv_block" for index in range(at, at + blocks)):
            inner = unit(block, 1, reflect(x, 1), 4 * WIDTH, 3).relu()
            x = x + unit(block, 5 + dropout, reflect(inner, 1), 4 * WIDTH, 3)
        at += blocks
        for _ in range(2):
            x = self.filter(f"model.{at}", x, [1.0, 3, 3, 1]) if up else x
            geometry = (1, 1) if up else (2, 1, 1)
            x = unit("model", at + up, x, x.shape[1] // 2, 3, *geometry, transposed=not up).relu()
            at += 3 + up
        return self.conv(f"model.{at + 1}", reflect(x, 3), outputs, 7, last=True).tanh()

    def unet(self, x, outputs, levels):
        def level(name, x, depth):
            y = self.conv(
                f"{name}.1", F.leaky_relu(x, 0.2), min(2 * x.shape[1], 8 * WIDTH), 4, 2, 1
            )
            if depth < levels:
                y = level(f"{name}.3.model", self.norm(f"{name}.2", y), depth + 1)
            at = 5 if depth < levels else 3
            y = self.conv(f"{name}.{at}", y.relu(), x.shape[1], 4, 2, 1, transposed=True)
            return torch.cat([x, self.norm(f"{name}.{at + 1}", y)], 1)

        x = level("model.model.1.model", self.conv("model.model.0", x, WIDTH, 4, 2, 1), 2).relu()
        return self.conv("model.model.3", x, outputs, 4, 2, 1, transposed=True, last=True).tanh()


def reflect(x, width):
    return F.pad(x, [width] * 4, "reflect")
