# NeMo 2.0's AudioToMelSpectrogramPreprocessor. It reflects the edges, and keeps one more frame
# than nemo80.
scale: unit
preemphasis_scope: signal
framing: reflect
remove_dc: false
window: hann  # Symmetric, unlike torch's default.
num_bins: 80
low_freq_hz: 0
mel_scale: slaney
triangles: hz
area_norm: true
log_floor: 0
log_offset: 5.9604644775390625e-8  # 2^-24
steps:
  - {kind: cmvn, scope: utterance, ddof: 1, var_floor: 0, eps_outside: 1.0e-5}
