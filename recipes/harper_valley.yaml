# HarperValleyBank: role-played bank calls, with a file per side.
local: harper_valley
speaker_ids: real
features: fbank80
sample_rate_hz: 8000
text:
  tag_only: drop  # Many segments hold only [noise].
