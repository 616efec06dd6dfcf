# A start for a CSV file with a header. Change the path and the columns, and then see how the rows
# are read with: worker preview own-data.yaml
strategy:
  mode: ps
  sync: true

data:
  train: clicks.csv          # A file, a folder or a glob, relative to this file.
  holdout: 0.1               # Or name other files with `eval`.
  label: clicked             # Cells of 0 and 1.
  dense: [price, age]        # Numbers.
  sparse: [user, item, city] # Ids and categories, as any text.

model:
  preset: deepfm

parameters:
  - kind: sparse
    optimizer: {type: adagrad, learning_rate: 0.05}

trainer:
  epochs: 2
  lanes: 4
  batch_size: 64
