# Kaldi's MFCCs for GMM systems: egs/librispeech/s5/conf/mfcc.conf and steps/train_deltas.sh.
dither: 1
num_bins: 23
num_ceps: 13  # With C0, as in the recipes. compute-mfcc-feats alone has use_energy: true.
lifter: 22
steps:
  - {kind: cmvn, scope: speaker, norm_vars: false}
  - {kind: deltas, order: 2}
