# DQN and double DQN balance the pole.
#
# Most seeds end with a greedy policy that lasts all 500 steps. The return while learning is lower,
# since the agent still explores. The step size falls to 0, or a good policy is often lost again.
task: control
problem: cartpole
approximator: {mlp: [64, 64]}
methods:
  - {name: dqn, train_every: 4}
  - {name: double_dqn, train_every: 4}
optimizer: adam
step_size: {schedule: linear_schedule, init_value: 0.005, end_value: 0, transition_steps: 100000}
steps: 100000
seeds: 16
