# TD loses its fixed point, then its stability.
#
# With values w and 2w weighted equally, td is stable at w = 0.5 for discount 0.5. At 5/6 it has no
# fixed point and drifts for ever. At 0.9 its fixed point, w = -2.5, repels. tde is always stable.
problem: {name: two_state, discount: [0.5, 5/6, 0.9]}
methods: [td, tde]
