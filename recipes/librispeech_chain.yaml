# LibriSpeech for Kaldi's chain models: egs/librispeech/s5, run_tdnn_1d.sh. Kaldi adds i-vectors.
extends: librispeech
features: hires40
speed: [0.9, 1.0, 1.1]
