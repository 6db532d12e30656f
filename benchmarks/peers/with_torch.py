"""skada and pytorch-adapt, on PyTorch's versions of the same networks."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from benchmarks.peers.workload import BOTTLENECK, CLASSES, EPOCHS, HIDDEN, Workload


def encoder_of(work: Workload) -> nn.Module:
    backbone: nn.Module = nn.Identity()
    if work.name == "digits_cnn":
        stack: list[nn.Module] = []
        for inputs, filters, size in ((3, 16, 5), (16, 48, 3), (48, 96, 3)):
            convolution = nn.Conv2d(inputs, filters, size, 2, size // 2, bias=False)
            stack += [convolution, nn.BatchNorm2d(filters), nn.ReLU()]
        backbone = nn.Sequential(*stack, nn.Flatten())
    elif work.name != "head":
        backbone = getattr(torchvision.models, work.name)()
        backbone.classifier = backbone.fc = nn.Identity()
    dense = nn.Linear(work.network.features, BOTTLENECK, bias=False)
    return nn.Sequential(backbone, dense, nn.BatchNorm1d(BOTTLENECK), nn.ReLU())


def discriminator_of(work: Workload, *last: nn.Module) -> nn.Module:
    width = BOTTLENECK * CLASSES if work.method == "cdan" else BOTTLENECK
    hidden = [nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, 1), nn.Flatten(0), *last)


def datasets_of(work: Workload) -> list[Dataset]:
    if work.folder:
        transforms = torchvision.transforms
        read = transforms.Compose(
            [transforms.Resize(work.network.shape[:2]), transforms.ToTensor()]
        )
        folders = (work.folder / domain for domain in ("source", "target"))
        return [torchvision.datasets.ImageFolder(folder, read) for folder in folders]
    source, labels, target = map(torch.from_numpy, work.arrays())
    return [TensorDataset(x.movedim(-1, 1).contiguous(), labels) for x in (source, target)]


def skada_fit(work: Workload) -> None:
    import skorch
    from skada import deep

    module = nn.Sequential(
        OrderedDict(encoder=encoder_of(work), top=nn.Linear(BOTTLENECK, CLASSES))
    )
    options: dict[str, Any] = {}
    if work.method in ("dann", "cdan"):
        options["domain_classifier"] = discriminator_of(work, nn.Sigmoid())
    name = {"dann": "DANN", "coral": "DeepCoral", "cdan": "CDAN", "dan": "DAN"}[work.method]
    clock = skorch.callbacks.Callback()
    clock.on_epoch_end = lambda *_, **__: work.end_epoch()
    model = getattr(deep, name)(
        module,
        "encoder",
        batch_size=work.network.batch_size,
        max_epochs=EPOCHS,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        train_split=None,
        callbacks=[clock],
        verbose=0,
        **options,
    )
    # skada holds all inputs in memory, whatever they come from.
    whole = [next(iter(DataLoader(each, len(work)))) for each in datasets_of(work)]
    inputs, labels = (torch.cat(column).numpy() for column in zip(*whole, strict=True))
    model.fit(inputs, labels, sample_domain=np.repeat([1, -1], len(work)))


class OuterProduct(nn.Module):
    def forward(self, features: torch.Tensor, predictions: torch.Tensor) -> torch.Tensor:
        return (predictions[:, :, None] * features[:, None, :]).flatten(1)


def pytorch_adapt_fit(work: Workload) -> None:
    from pytorch_adapt import hooks, layers

    models = {"G": encoder_of(work), "C": nn.Linear(BOTTLENECK, CLASSES)}
    models["D"] = discriminator_of(work)
    *own, adversary = (torch.optim.Adam(model.parameters()) for model in models.values())
    mmd = layers.MMDLoss(layers.utils.get_kernel_scales(-2, 2, 5), "quadratic")
    distance = mmd if work.method == "dan" else layers.CORALLoss()
    if work.method == "dann":
        hook = hooks.DANNHook([*own, adversary])
    elif work.method == "cdan":
        hook = hooks.CDANEHook(d_opts=[adversary], g_opts=own)
    else:
        hook = hooks.AlignerPlusCHook(own, aligner_hook=hooks.AlignerHook(distance))
    size = work.network.batch_size
    loaders = [DataLoader(each, size, shuffle=True) for each in datasets_of(work)]
    fixed = models | {"feature_combiner": OuterProduct()}
    fixed |= {"src_domain": torch.zeros(size), "target_domain": torch.ones(size)}
    for _ in range(EPOCHS):
        for (source, labels), (target, _) in zip(*loaders, strict=True):
            hook(fixed | {"src_imgs": source, "src_labels": labels, "target_imgs": target})
        work.end_epoch()
