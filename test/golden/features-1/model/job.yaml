data:
  format: auto
  columns: []
  skip_lines: 0
  decimal: auto
  verbatim: false
  label_file: [images-idx3, labels-idx1]
  missing: []
  dense: [price]
  sparse: [user, tags, seen, band, hour, both]
  features:
    band:
      column: price
      boundaries: [94, 140]
      quantiles: 3
    both:
      cross: [user, band]
      hash_size: 8
    hour:
      column: at
      time: hour
      hash_size: 4
    price:
      transform: standardize
      mean: [103.9]
      deviation: [50.30993937583308]
    seen:
      separator: " "
      pooling: none
      length: 2
      keep: last
      hash: false
    tags:
      separator: "|"
      pooling: sqrtn
  max_ids: 10000
  labels:
    - {column: click, positive: [], negative: [], classes: [], loss: auto, weight: 1, optional: false}
    - {column: spent, positive: [], negative: [], classes: [], loss: regression, weight: 1, optional: true}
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
    - {name: hidden1, type: dense, input: [features], units: 4, activation: relu, bias: true}
    - {name: deep, type: dense, input: [hidden1], units: 2, activation: none, bias: true}
  loss: auto
evaluation:
  slices: []
  weighted: true
