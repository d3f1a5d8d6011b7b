# fairseq speech-to-text with the policy LB: no warp, and the mean as the fill.
frequency: {count: 1, max_width: 27}
time: {count: 1, max_width: 100}
fill: mean
