data:
  format: auto
  train: []
  eval: []
  holdout: 0
  columns: []
  missing: []
  dense: [x, z]
  sparse: [user, item, city]
  dense_transform: log
  max_bad_rows: 0
  max_bad_fraction: 0
  stream: false
  label:
    column: click
    positive: []
    negative: []
    classes: []
model:
  layers:
    - {name: embedding, type: embedding, columns: [], dim: 2, combine: concat}
    - {name: linear, type: embedding, columns: [], dim: 1, combine: sum}
    - {name: dense_linear, type: dense, input: [dense_input], units: 1, activation: none, bias: false}
    - {name: fm, type: fm, input: [embedding], per_dimension: false}
    - {name: features, type: concat, input: [embedding, dense_input]}
    - {name: hidden1, type: dense, input: [features], units: 3, activation: relu, bias: true}
    - {name: deep, type: dense, input: [hidden1], units: 1, activation: none, bias: true}
    - {name: output, type: add, input: [linear, dense_linear, fm, deep]}
  loss: binary
  tables:
    things: [item, city]
