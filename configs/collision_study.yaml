# The whole Collision study, over step sizes and lambda.
#
# After Ghiassian and Sutton (2021). Each seed draws its own features. abtd takes the values of
# lambda as its xi. This is the largest shipped config: for a quick look, run collision.
problem: collision
methods:
  - name: off_policy_td
    lambda: &lambdas [0, 0.1, 0.2, 0.3, 0.5, 0.75, 0.875, 0.9, 0.9375, 0.96875, 0.984375, 1]
  - {name: td, lambda: *lambdas}
  - monte_carlo
  - residual
  - gtd
  - {name: gtd2, lambda: *lambdas}
  - {name: tdc, lambda: *lambdas}
  - {name: tdrc, lambda: *lambdas}
  - {name: htd, lambda: *lambdas}
  - {name: proximal_gtd2, lambda: *lambdas}
  - {name: emphatic_td, lambda: *lambdas}
  - {name: tree_backup, lambda: *lambdas}
  - {name: vtrace, lambda: *lambdas}
  - {name: abtd, xi: *lambdas}
  - {name: lstd, lambda: *lambdas}
  - {name: emphatic_lstd, lambda: *lambdas}
step_size: [1/262144, 1/131072, 1/65536, 1/32768, 1/16384, 1/8192, 1/4096, 1/2048, 1/1024, 1/512,
            1/256, 1/128, 1/64, 1/32, 1/16, 1/8, 1/4, 1/2, 1]
seeds: 50
steps: 20000
