# The best of several noisy estimates is too high, even if each is unbiased.
#
# In A, right ends the episode and left leads to ten gambles that each lose 0.1 on average.
# Q-learning values left by the luckiest gamble, so it overestimates the start, goes left too often
# and earns less. Double Q-learning picks with one estimate and values with another, and does not.
# This is Sutton and Barto's figure 6.5.
task: control
problem: maximization_bias
methods: [q_learning, double_q_learning]
step_size: 0.1
steps: 500
record_every: 10
seeds: 10000
