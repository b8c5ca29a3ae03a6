# With one feature, control has no fixed point, or several.
#
# Under a uniform behaviour, Q-learning has none on no_fixed_point, and a stable and an unstable one
# on one_of_each. At epsilon 0.2, both methods have two stable ones on two_stable, and the seeds
# split between them. On chatter they have none, and the weight stays on the border of two policies.
task: control
problem:
  - name: no_fixed_point
    discount: 0.9
    start: {A: 1}
    transitions:
      - {state: A, action: first, next: A}
      - {state: A, action: second, next: B, reward: 1}
      - {state: B, action: first, next: B}
      - {state: B, action: second, next: A}
    features:
      A: {first: [2], second: [1]}
      B: {first: [2], second: [0]}
  - name: one_of_each
    discount: 0.9
    start: {A: 1}
    transitions:
      - {state: A, action: first, next: A}
      - {state: A, action: second, next: B}
      - {state: B, action: first, next: A}
      - {state: B, action: second, next: B, reward: -1}
    features:
      A: {first: [0], second: [1]}
      B: {first: [0], second: [2]}
  - name: two_stable
    discount: 0.9
    start: {A: 1}
    transitions:
      - {state: A, action: first, next: B, reward: 1}
      - {state: A, action: second, next: B}
      - {state: B, action: first, next: A, reward: 1}
      - {state: B, action: second, next: A}
    features:
      A: {first: [-1], second: [0]}
      B: {first: [2], second: [0]}
  - name: chatter
    discount: 0.9
    start: {A: 1}
    transitions:
      - {state: A, action: first, next: B}
      - {state: A, action: second, next: A, reward: -1}
      - {state: B, action: first, next: A, reward: -1}
      - {state: B, action: second, next: A}
    features:
      A: {first: [1], second: [-1]}
      B: {first: [1], second: [0]}
methods:
  - {name: q_learning, exploration: behavior, label: uniform q_learning}
  - {name: q_learning, epsilon: 0.2, label: q_learning}
  - {name: sarsa, epsilon: 0.2}
step_size: 0.005
steps: 20000
seeds: 256
