# Sutton and Barto's figure 11.2: the weights diverge.
#
# 1,000 expected updates of off-policy TD on Baird's problem. The weights grow from
# (1, 1, 1, 1, 1, 1, 10, 1) to 114.4 six times, 6.85 and 335.0. The book plots the weights, which
# are `weight_history` in results.nc.
problem: baird
methods:
  - {name: off_policy_td, step_size: 0.01}
sampling: expected
precision: float64
seeds: 1
steps: 1000
record_weights: true
