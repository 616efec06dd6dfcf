# MMoE: three tasks over shared experts. Add --set data.train=PATH.
data:
  holdout: 0.1
  labels:
    - clicked
    - bought
    - {column: seconds, loss: regression, weight: 0.01, optional: true}
  dense: [price]
  sparse: [user, item, city]

model: {preset: mmoe, experts: 4, hidden: [64, 32], tower: [16]}

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.02}}
