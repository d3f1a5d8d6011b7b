"""Torch modules: a front end for any device, layer norms and SpecAugment."""

from melmill.nn.extractor import FeatureExtractor
from melmill.nn.layer_norms import (
    ChannelFreqwiseLayerNorm,
    FrameLayerNorm,
    TimeLayerNorm,
    UtteranceLayerNorm,
)
from melmill.nn.projection import Bottleneck
from melmill.nn.specaugment import SpecAugment

__all__ = [
    "Bottleneck",
    "ChannelFreqwiseLayerNorm",
    "FeatureExtractor",
    "FrameLayerNorm",
    "SpecAugment",
    "TimeLayerNorm",
    "UtteranceLayerNorm",
]
