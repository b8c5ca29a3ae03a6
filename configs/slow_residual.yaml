# Residual gradients are slow.
#
# Both methods are stable on Baird's problem, with the same fixed point. The rate of td, which here
# learns the behaviour's values (also 0), is 0.016. That of be_double_sample is 0.000024, so it
# needs 680 times the steps. The updates are the exact expected ones, so noise plays no part.
problem: baird
methods: [td, be_double_sample]
sampling: expected
precision: float64
step_size: 0.1
seeds: 1
steps: 500000
record_every: 1000
