# With approximation and off-policy data, Q-learning can diverge.
#
# Each action has its own copy of Baird's features, and every true value is 0. Q-learning's values
# grow without bound. Those of QRC and of residual gradients stay bounded, and fall very slowly.
task: control
problem: baird
methods:
  - {name: q_learning, exploration: behavior}
  - {name: qrc, exploration: behavior}
  - {name: residual_q_learning, exploration: behavior}
step_size: 0.04
steps: 20000
seeds: 256
