# Keyword spotting with BC-ResNet: utils.py in Qualcomm-AI-research/bcresnet, through torchaudio.
fixed_length_s: 1  # Always 101 rows.
scale: unit
preemphasis: 0
frame_length_ms: 30
framing: reflect
remove_dc: false
window: hann
periodic_window: true
num_bins: 40
low_freq_hz: 0
triangles: hz
log_floor: 0
log_offset: 1.0e-6
