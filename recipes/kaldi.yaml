# Any Kaldi data directory. Commands in wav.scp are run only with allow_commands=true.
local: kaldi
features: fbank80
sample_rate_hz: 16000
