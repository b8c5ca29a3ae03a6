# SARSA and Q-learning with tile coding drive the car up the hill.
#
# Every reward is -1 and every value starts at 0, so what is untried looks best and no epsilon is
# needed. An episode that reaches the time limit returns -200.
task: control
problem: {name: mountain_car, discount: 1}
approximator: {tiles: 8, tilings: 8}
methods:
  - {name: sarsa, epsilon: 0}
  - {name: q_learning, epsilon: 0}
step_size: 1/16
steps: 100000
seeds: 64
