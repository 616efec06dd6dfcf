# A ResNet of eight layers on Fashion-MNIST, from Debian's package dataset-fashion-mnist.
strategy: {mode: collective, sync_batch_norm: true}

data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  eval: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  label: {classes: 10}
  dense: [values]
  features:
    values: {width: 784, transform: none, scale: 0.004}

model: {preset: resnet, image: [28, 28, 1], channels: [16, 32, 64]}

optimizer: {type: momentum, learning_rate: 0.1, l2: 0.0002, schedule: cosine}

trainer: {lanes: 2, batch_size: 32, epochs: 4}
