# Audio files, each with a transcript beside it or a row in one table, or with no text at all.
local: folder
features: fbank80
sample_rate_hz: 16000
