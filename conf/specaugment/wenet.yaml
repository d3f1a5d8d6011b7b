# WeNet on AISHELL-1: examples/aishell/s0/conf/train_conformer.yaml and wenet/dataset/processor.py.
frequency: {count: 2, min_width: 1, max_width: 10, include_max: true, clip_at_edge: true}
time: {count: 2, min_width: 1, max_width: 50, include_max: true, clip_at_edge: true}
position: before_cmvn  # WeNet's CMVN is the model's first layer.
