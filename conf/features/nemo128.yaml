# NeMo 3.0's AudioToMelSpectrogramPreprocessor with 128 bins, as some Parakeet models have.
# A checkpoint's config gives the number, as `preprocessor.features`.
scale: unit
preemphasis_scope: signal
framing: zero
drop_last_frame: true
remove_dc: false
window: hann  # Symmetric, unlike torch's default.
num_bins: 128
low_freq_hz: 0
mel_scale: slaney
triangles: hz
area_norm: true
log_floor: 0
log_offset: 5.9604644775390625e-8  # 2^-24
steps:
  - {kind: cmvn, scope: utterance, ddof: 1, var_floor: 0, eps_outside: 1.0e-5}
