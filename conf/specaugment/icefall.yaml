# icefall's LibriSpeech recipes, which use the defaults of lhotse's SpecAugment.
probability: 0.9
warp_frames: 80
frequency: {count: 2, max_width: 27}
time: {count: 10, max_width: 100, total_share: 0.15}
fill: mean
