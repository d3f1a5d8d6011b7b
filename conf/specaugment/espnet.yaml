# ESPnet2's LibriSpeech Conformer.
warp_frames: 5
frequency: {count: 2, max_width: 27}
time: {count: 10, max_share: 0.05}
position: before_cmvn
