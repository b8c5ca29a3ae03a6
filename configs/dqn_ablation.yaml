# DQN with and without replay and the target network.
#
# Without replay an update uses one transition, not 64, so each method tries two step sizes. Replay
# makes learning start much sooner. With replay, the target network lets the large step size work.
# CartPole is easy enough that Q-learning with neither gets there in the end.
task: control
problem: cartpole
approximator: {mlp: [64, 64]}
methods:
  - {name: dqn, label: both, train_every: 4}
  - {name: dqn, label: replay only, train_every: 4, target_period: false}
  - {name: dqn, label: target only, replay: false}
  - {name: dqn, label: neither, replay: false, target_period: false}
optimizer: adam
step_size:
  {schedule: linear_schedule, init_value: [0.0005, 0.005], end_value: 0, transition_steps: 100000}
steps: 100000
record_every: 2500
seeds: 16
