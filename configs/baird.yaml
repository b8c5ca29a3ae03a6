# Off-policy TD diverges where true gradients converge.
#
# The true values are all 0, and the features can express them. off_policy_td has its fixed point
# there, but it is unstable: every seed diverges. The three true-gradient methods are stable. Their
# BE falls at once, while their root VE stays near 2 for a very long time: see slow_residual.
problem: baird
methods:
  - {name: off_policy_td, step_size: 0.01}
  - tde
  - be_single_sample
  - be_double_sample
step_size: 0.001
