"""Named backbones: pixels in 0..255 in, one feature vector an image out."""

from kerasda.backbones.presets import PRESETS, Preset, create, preset_named, preset_of, resolve

__all__ = ["PRESETS", "Preset", "create", "preset_named", "preset_of", "resolve"]
