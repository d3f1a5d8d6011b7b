# Kaldi's nnet1 DNNs for telephone speech: Switchboard's fbank.conf and steps/nnet/train.sh.
sample_rate_hz: 8000
dither: 1
window: hamming
num_bins: 36
low_freq_hz: 64
high_freq_hz: 3800
steps:
  - {kind: stack, left: 5, right: 5}
  - {kind: cmvn, scope: global}  # Over all 396 columns.
