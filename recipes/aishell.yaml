# AISHELL-1: read Mandarin.
local: aishell
speaker_ids: real
features: fbank80
sample_rate_hz: 16000
text:
  unicode: NFKC  # The transcript has a few full-width Latin letters.
  cjk_spaces: remove  # Its spaces mark words, but models and scores go by characters.
