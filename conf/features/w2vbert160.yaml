# w2v-BERT 2.0 and SeamlessM4T, as in transformers' SeamlessM4TFeatureExtractor.
num_bins: 80
steps:
  - {kind: cmvn, scope: utterance, ddof: 1, var_floor: 0, eps_inside: 1.0e-7}
  # Pairs of frames. transformers pads an odd last frame to a row, which it then masks.
  - {kind: stack, right: 1, stride: 2, rounding: floor}
