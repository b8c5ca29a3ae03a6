# The deadly triad, with each leg removed in turn.
#
# With function approximation, bootstrapping and off-policy data together, off_policy_td diverges.
# It converges with a table (the second problem), without bootstrapping (lambda 1), and on-policy
# (td, which learns the behaviour's values, also 0). The updates are the exact expected ones.
problem: baird
approximator: [linear, tabular]
methods:
  - off_policy_td
  - {name: off_policy_td, lambda: 1, label: no bootstrapping}
  - {name: td, label: on-policy}
sampling: expected
precision: float64
step_size: 0.01
seeds: 1
steps: 500000
