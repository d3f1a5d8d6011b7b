# 40 log mel bins, their deltas and delta-deltas: 120 columns.
follows_recipe: true  # The sample rate and CMVN are the recipe's; the FFT is the smallest that fits.
framing: mirror  # Kaldi's snip-edges=false: a frame every 10 ms, up to the utterance's ends.
dither: 1  # Calls hold digital silence, which would otherwise skew the statistics.
num_bins: 40
steps:
  - {kind: deltas, order: 2}
