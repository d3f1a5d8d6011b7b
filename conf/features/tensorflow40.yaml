# TensorFlow's Speech Commands example: the AudioSpectrogram and Mfcc ops (core/kernels/mfcc*.cc).
fixed_length_s: 1  # Always 98 rows.
scale: unit
preemphasis: 0
frame_length_ms: 30
framing: snip
remove_dc: false
window: hann
periodic_window: true
spectrum: magnitude
num_bins: 40
high_freq_hz: 4000  # The op's default, even for 16 kHz audio.
htk_bin_limits: low
log_floor: 1.0e-12
num_ceps: 40
dct: htk
