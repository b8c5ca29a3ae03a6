# One sample is enough when nothing is random.
#
# Three versions of the A-split. Where A always leads to B, both Bellman-error methods reach the
# true values. Where A's reward is a coin toss as well, they still do: only the next state's value
# enters the gradient. Where the next state is the coin toss, one sample misses them.
problem:
  - name: certain
    discount: 1
    start: {A: 1/2, C: 1/2}
    transitions:
      - {state: A, next: B}
      - {state: B, next: terminal, reward: 1}
      - {state: C, next: terminal}
  - name: random_reward
    discount: 1
    start: {A: 1/2, C: 1/2}
    transitions:
      - {state: A, next: B, probability: 1/2, reward: 1}
      - {state: A, next: B, probability: 1/2, reward: -1}
      - {state: B, next: terminal, reward: 1}
      - {state: C, next: terminal}
  - a_split
methods: [be_single_sample, be_double_sample]
steps: 10000
