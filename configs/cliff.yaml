# On the cliff, SARSA earns more and Q-learning learns the better policy.
#
# Q-learning's greedy policy walks along the edge, and is worth the optimal -13. While it explores
# it falls off, and earns -50.8 an episode. SARSA and Expected SARSA learn the best policy that
# explores, which keeps away from the edge and earns -20.7. SARSA's own noise costs it a little.
task: control
problem: {gymnasium: CliffWalking-v1, discount: 1}
methods:
  - q_learning
  - {name: sarsa, step_size: 0.05}
  - {name: expected_sarsa, step_size: 1}
step_size: 0.5
steps: 200000
seeds: 256
