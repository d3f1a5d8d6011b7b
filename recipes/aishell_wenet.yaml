# AISHELL-1 for WeNet's Conformer: examples/aishell/s0.
extends: aishell
features: wenet80
speed: [0.9, 1.0, 1.1]  # All three are stored, where WeNet draws one for each utterance.
specaugment: wenet
