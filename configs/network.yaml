# Residual gradients and semi-gradients, with a network.
#
# On the A-split a network ends where a table does: be_single_sample at (1/2, 3/4, 1/4), the others
# at the true values. On Baird's problem off_policy_td diverges in about a fifth of the seeds, and
# the residual gradients in none. Their BE nears 0, while their root VE stalls near 0.2.
problem: [a_split, baird]
approximator: {mlp: [8]}
methods: [off_policy_td, be_single_sample, be_double_sample]
step_size: 0.003
seeds: 100
steps: 20000
