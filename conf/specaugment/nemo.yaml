# NeMo's large Conformers.
frequency: {count: 2, max_width: 27}
time: {count: 10, max_share: 0.05}
