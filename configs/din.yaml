# DIN: will the user like this item, given the last ones that they liked?
# Add --set data.train=PATH. A row is like this, with the oldest item of the history first:
#   liked,user,item,history
#   1,u7,i42,i3 i18 i5
data:
  holdout: 0.2
  label: liked
  sparse: [user, item, history]
  features:
    history: {separator: space, pooling: none, length: 20}

model:
  preset: din
  tables: {items: [item, history]}  # A history is compared with the column that shares its table.
  attention: [32]
  hidden: [64, 32]

parameters:
  - {kind: sparse, optimizer: {type: adagrad, learning_rate: 0.02}}

trainer: {lanes: 2, batch_size: 128, epochs: 2}
