# With one nonlinear weight, even on-policy TD diverges.
#
# The three values lie on a spiral around the true ones, which are 0. TD follows it outwards for
# ever. The two rules that descend a fixed error follow it inwards.
problem: spiral
approximator: {function: "rlfa.problems:spiral_value", initial_weights: [0]}
methods: [td, tde, be_double_sample]
step_size: 0.0001
steps: 20000
seeds: 256
