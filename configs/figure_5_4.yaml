# Sutton and Barto's figure 5.4: ordinary importance sampling with infinite variance.
#
# The value is 1. After millions of episodes the ten ordinary runs still jump, and sag between
# their jumps. The weighted estimate is exactly 1 from the first episode that always goes left.
# The book goes on to 100 million episodes: add --set episodes=1e8.
problem: infinite_variance
methods: [ordinary_is, weighted_is]
episodes: 10000000
record_every: log
seeds: 10
