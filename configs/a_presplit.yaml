# The BE minimum is not the VE minimum.
#
# Nothing is random after the start, but A1 and A2 share a feature. td reaches the VE minimum
# (1/2, 1/2, 1, 0), where VE is 1/8. tde and both Bellman-error methods reach
# (1/2, 1/2, 3/4, 1/4), where VE is 5/32: a second sample does not help.
problem: a_presplit
methods: [td, tde, be_single_sample, be_double_sample]
steps: 5000
