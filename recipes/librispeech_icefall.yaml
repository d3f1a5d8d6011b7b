# LibriSpeech for icefall's Zipformer: egs/librispeech/ASR.
extends: librispeech
features: icefall80
speed: [0.9, 1.0, 1.1]
specaugment: icefall  # icefall also mixes in MUSAN, at 10 to 20 dB: see noise= and snr_db=.
