# Speech Commands for BC-ResNet: ten keywords, and every clip padded to 101 frames.
extends: speech_commands
features: kws40
options:
  keywords: ["yes", "no", up, down, left, right, "on", "off", stop, go]
