# fairseq's speech-to-text models: examples/speech_to_text/data_utils.py, through torchaudio.
# With PyKaldi installed, fairseq dithers by 1.
num_bins: 80
steps:
  - {kind: cmvn, scope: utterance, var_floor: 1.0e-10}
