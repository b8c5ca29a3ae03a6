# Where off-policy TD loses its stability on Baird's counterexample.
#
# `rlfa solve phase_diagram --out DIR` solves 10,000 problems and draws the rate over their plane.
# At mismatch 0 the behaviour is the target, and TD is stable at any discount. At 1 it is Baird's,
# and TD is unstable above discount 15/17. These are too many problems for `rlfa run`.
problem:
  name: baird
  discount: {from: 0.8, to: 0.998, count: 100}
  mismatch: {from: 0, to: 1.1, count: 100}
methods: [off_policy_td]
