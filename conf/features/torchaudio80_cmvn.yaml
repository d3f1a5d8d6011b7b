# torchaudio80, then (x - x.mean(time)) / sqrt(x.var(time) + 1e-6). torch's variance is unbiased.
scale: unit
preemphasis: 0
fft_size: 400
framing: reflect
remove_dc: false
window: hann
periodic_window: true
num_bins: 80
low_freq_hz: 0
triangles: hz
log_floor: 0
log_offset: 1.0e-6
steps:
  - {kind: cmvn, scope: utterance, ddof: 1, var_floor: 0, eps_inside: 1.0e-6}
