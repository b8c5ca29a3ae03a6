# Sutton and Barto's figure 11.6: emphatic TD converges.
#
# 1,000 expected updates on Baird's problem take root VE from 5.3 to below 1e-6.
problem: baird
methods:
  - {name: emphatic_td, step_size: 0.03}
sampling: expected
precision: float64
seeds: 1
steps: 1000
record_weights: true
