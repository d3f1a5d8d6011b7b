# fairseq speech-to-text with the policy LD: no warp, and the mean as the fill.
frequency: {count: 2, max_width: 27}
time: {count: 2, max_width: 100}
fill: mean
