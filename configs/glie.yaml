# SARSA reaches the optimal action values only if its exploration fades.
#
# Both runs take steps of n^-0.7 at a pair's nth visit, which meet the Robbins-Monro conditions.
# At epsilon 0.5, SARSA ends at the best policy that explores so much: A is worth 0.8395. With
# epsilon n^-0.5 at a state's nth visit, it tries every action for ever and is greedy in the limit
# (GLIE). It then approaches Q*, where A is worth 0.9, as Q-learning does at any epsilon.
task: control
problem: corridor
methods:
  - {name: sarsa, epsilon: 0.5, label: "sarsa, fixed epsilon"}
  - name: sarsa
    epsilon: {schedule: power_decay, power: 0.5, count: visits}
    label: sarsa, GLIE
  - {name: q_learning, epsilon: 0.5}
step_size: {schedule: power_decay, power: 0.7, count: visits}
steps: 100000
seeds: 256
