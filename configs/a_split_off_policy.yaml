# One sample is biased, and two are not.
#
# off_policy_td and be_double_sample reach the true values (1/2, 1, 0). Each of the others ends
# at a point of its own: td at (1/4, 1, 0), tde at (5/14, 4/7, 1/7), and be_single_sample at
# (13/28, 4/7, 1/7) or, with the ratio on the target, at (13/74, 10/37, 3/37).
problem: a_split_off_policy
methods:
  - td
  - off_policy_td
  - tde
  - be_single_sample
  - {name: be_single_sample, rho_on: target, label: rho on target}
  - be_double_sample
step_size: 0.005
