# FunASR's Paraformer: funasr/frontends/wav_frontend.py and models/paraformer/template.yaml.
dither: 1  # FunASR dithers in inference too.
window: hamming
num_bins: 80
steps:
  - {kind: stack, left: 3, right: 3, stride: 6}  # Low frame rate: lfr_m 7, lfr_n 6.
  - {kind: cmvn, scope: global}  # Over all 560 columns, as in am.mvn.
