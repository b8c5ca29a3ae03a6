# A target network cures the triad, if it is slow enough.
#
# Expected updates on Baird's problem. With a copy refreshed every 10 steps, off-policy TD still
# diverges: the spectral radius of one period is 1.019. Every 100 steps, it is 0.980, and the error
# swings widely before it dies away.
problem: baird
methods:
  - {name: off_policy_td, label: no target network}
  - {name: off_policy_td, target_period: 10, label: period 10}
  - {name: off_policy_td, target_period: 100, label: period 100}
sampling: expected
precision: float64
step_size: 0.01
seeds: 1
steps: 50000
record_every: 500
