# SpeechBrain's LibriSpeech Conformer.
warp_frames: 5  # The default of its Warping module.
frequency: {count: 4, min_width: 10, max_width: 20}
time: {count: 4, min_width: 15, max_width: 25}
fill: mean
