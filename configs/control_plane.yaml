# Two features, and three stable fixed points.
#
# The borders between greedy policies cut the plane of weights into cones, and three of those hold
# a fixed point of their own. The weights start where the cones meet, and chance takes most seeds
# to one point and a few to another.
task: control
problem:
  name: three_ways
  discount: 0.9
  start: {A: 1}
  transitions:
    - {state: A, action: left, next: C, reward: 1}
    - {state: A, action: right, next: C}
    - {state: B, action: left, next: A, reward: 1}
    - {state: B, action: right, next: A}
    - {state: C, action: left, next: B, reward: -1}
    - {state: C, action: right, next: B, reward: 1}
  features:
    A: {left: [1, 0], right: [1, 2]}
    B: {left: [-1, 0], right: [1, 2]}
    C: {left: [0, 0], right: [2, 1]}
methods:
  - {name: q_learning, epsilon: 0.2}
  - {name: sarsa, epsilon: 0.2}
step_size: 0.005
steps: 20000
seeds: 256
