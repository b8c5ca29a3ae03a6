# With one nonlinear weight, even on-policy TD diverges.
#
# The three values lie on a spiral around the true ones, which are 0. TD follows it outwards, ever
# faster, until after about 60,000 steps a single step throws the weight far off in either direction.
# The two rules that descend a fixed error follow it inwards.
problem: spiral
approximator: {function: "rlfa.problems:spiral_value", initial_weights: [0]}
methods:
  - {name: td, step_size: 0.00001}
  - tde
  - be_double_sample
step_size: 0.0002
steps: 100000
seeds: 256
