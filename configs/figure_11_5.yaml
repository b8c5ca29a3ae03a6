# Sutton and Barto's figure 11.5: TDC is stable, but slow.
#
# 1,000 expected updates on Baird's problem. Root PBE falls from 8.2 to 0.007, while root VE stalls
# at 1.94, though it is 0 at the fixed point.
problem: baird
methods:
  - {name: tdc, step_size: 0.005, eta: 10}
sampling: expected
precision: float64
seeds: 1
steps: 1000
record_weights: true
