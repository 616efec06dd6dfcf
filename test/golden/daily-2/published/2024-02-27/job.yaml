data:
  format: auto
  columns: []
  skip_lines: 0
  decimal: auto
  verbatim: false
  label_file: [images-idx3, labels-idx1]
  missing: []
  dense: [price]
  sparse: [user, item]
  max_ids: 10000
  keep_negatives: 1
  dense_transform: log
  max_bad_rows: 0
  max_bad_fraction: 0
  label:
    column: label
    positive: []
    negative: []
    classes: []
model:
  layers:
    - {name: embedding, type: embedding, columns: [], dim: 2, combine: concat}
    - {name: features, type: concat, input: [embedding, dense_input]}
    - {name: hidden1, type: dense, input: [features], units: 2, activation: relu, bias: true}
    - {name: deep, type: dense, input: [hidden1], units: 1, activation: none, bias: true}
  loss: binary
evaluation:
  slices: []
  weighted: true
  recall_at: 10
