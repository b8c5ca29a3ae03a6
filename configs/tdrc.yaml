# The TDRC paper's random walk, with plain steps.
#
# After Ghiassian et al. (2020). In mean root PBE over the run, tdrc (0.066) is nearly as good as
# off_policy_td (0.064), and ahead of tdc (0.078) and gtd2 (0.098). The paper's own figure matches
# tdrc_adagrad instead.
problem: {name: random_walk, features: tabular}
methods:
  - off_policy_td
  - gtd2
  - {name: tdc, step_size: 1/16}
  - tdrc
step_size: 1/32
steps: 3000
record_every: 100
