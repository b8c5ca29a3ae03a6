# The TDRC paper's random walk, with Adagrad.
#
# After Ghiassian et al. (2020). Mean root PBE over the run is 0.047 for off_policy_td, 0.049 for
# tdrc and 0.064 for tdc. Here Adagrad's sum of squares starts at 0; optax's default is 0.1.
problem: {name: random_walk, features: tabular}
methods: [off_policy_td, tdc, tdrc]
optimizer: {name: adagrad, initial_accumulator_value: 0}
step_size: 1/8
seeds: 200
steps: 3000
record_every: 1
