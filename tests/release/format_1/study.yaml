problem: {name: random_walk, features: dependent}
methods:
  - {name: off_policy_td, step_size: [1/32, 1/8]}
  - weighted_is
seeds: 4
steps: 100
episodes: 20
record_every: 50
exact_curves: true
