from keras import layers

from kerasda.backbones.blocks import convolve, end_block, normalize
from kerasda.layers import ConvM
from kerasda.types import Tensor

# Whether pooling comes first, then the filters of the regular, dilated and transposed branch.
MODULES = [
    (True, (64, 64, 64), (64, 64, 64), (32, 32, 32)),
    (True, (128, 128, 128), (128, 128, 128), (64, 64, 64)),
    (False, (128, 128, 128), (128, 128, 128), (64, 64, 64)),
    (True, (144, 256, 256), (144, 256, 256), (64, 64, 64)),
    (False, (144, 256, 256), (144, 256, 256), (64, 64, 64)),
    (True, (160, 256, 280), (160, 256, 280), (64, 128, 128)),
    (False, (160, 256, 280), (160, 256, 280), (64, 128, 128)),
]


def conv_m(x: Tensor, width: float = 1.0) -> Tensor:
    """Builds the network of Wu et al. (2017), which has 4.1M weights with a 1,000-class head.

    No pretrained weights exist for it. So that it trains from scratch, ours normalizes after each
    module and has no dropout. Images of up to 64 pixels get a 3x3 stem in place of the 7x7 one.
    """

    def scaled(filters: int) -> int:
        return 4 * max(1, round(filters * width / 4))

    x = convolve(x, "stem", scaled(64), size=3 if x.shape[1] <= 64 else 7)
    x = normalize(x, "stem_bn", "relu")
    for number, (pool, *branches) in enumerate(MODULES, start=1):
        if pool:
            x = layers.MaxPooling2D(3, 2, padding="same", name=f"pool{number}")(x)
        regular, dilated, transposed = ([scaled(count) for count in each] for each in branches)
        x = ConvM(regular, dilated, transposed, dropout=0.0, name=f"module{number}")(x)
        x = end_block(normalize(x, f"bn{number}"), number)
    return layers.GlobalAveragePooling2D(name="pool")(x)
