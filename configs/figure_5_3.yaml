# Sutton and Barto's figure 5.3: weighted importance sampling errs less on blackjack.
#
# The state is worth -0.277204. The ordinary estimator's mean squared error is its exact variance
# over the number of episodes. The weighted one's starts far lower, and the two then meet.
problem: blackjack
methods: [ordinary_is, weighted_is]
episodes: 10000
record_every: log
seeds: 1000
