# fairseq speech-to-text with the policy SS: no warp, and the mean as the fill.
frequency: {count: 2, max_width: 27}
time: {count: 2, max_width: 70, max_share: 0.2}
fill: mean
