# NeMo 3.0's AudioToMelSpectrogramPreprocessor, as set in conformer_ctc_bpe.yaml.
# It dithers by 1e-5 in training only. For NeMo 2.0's edges, use nemo80_v2.
scale: unit
preemphasis_scope: signal
framing: zero
drop_last_frame: true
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
