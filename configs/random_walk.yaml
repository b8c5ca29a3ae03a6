# Too few features: each objective has its own minimum.
#
# Three features for five states. off_policy_td ends nearest to the true values, be_double_sample
# a little further away, and tde far off, with values that are much too flat.
problem: {name: random_walk, features: dependent}
methods: [off_policy_td, tde, be_double_sample]
step_size: [1/128, 1/32]
steps: 50000
