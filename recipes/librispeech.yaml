# LibriSpeech: read English. Each part that is there, or that `parts` names, is a split.
local: librispeech
speaker_ids: real
features: fbank80
sample_rate_hz: 16000
