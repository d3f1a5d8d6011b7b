# AISHELL-1 for FunASR's Paraformer: 7 frames stacked at every 6th, then global CMVN.
extends: aishell
features: paraformer560
specaugment: paraformer
