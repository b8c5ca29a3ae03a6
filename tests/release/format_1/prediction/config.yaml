%YAML 1.1
---
problem: {name: random_walk, features: dependent}
methods:
- name: off_policy_td
  step_size: [0.03125, 0.125]
  optimizer: sgd
  label: off_policy_td
- {name: weighted_is, label: weighted_is}
step_size: 0.01
optimizer: sgd
seeds: 4
steps: 100
episodes: 20
batch_size: 1
record_every: 50
record_weights: false
sampling: trajectory
approximator: linear
precision: float32
exact_curves: true
task: prediction
