# LibriSpeech for ESPnet2's Conformer: egs2/librispeech/asr1, conformer10.
extends: librispeech
features:
  name: espnet80
  frame_shift_ms: 10  # That model's hop of 160 samples; ESPnet's default is 128.
specaugment: espnet
