# Boyan's chain: least squares makes the most of the data.
#
# The features can express the true values, and td and lstd both go to them. At the last step root
# VE is 0.29 for td and 0.06 for lstd. tde has another fixed point, where root VE is 1.5.
problem: boyan
methods: [td, lstd, tde]
step_size: 0.05
seeds: 200
steps: 10000
