# Google Speech Commands, for wake words. options.keywords=yes,no labels the other words "unknown".
local: speech_commands
speaker_ids: real
features: fbank40
sample_rate_hz: 16000
