# Layers of one's own: a gated tower beside a factorization machine. It overrides another job:
#   worker configs/quickstart.yaml configs/layers.yaml
model:
  preset: null
  embedding_dim: null
  hidden: null
  layers:
    - {name: vectors, type: embedding, dim: 8}
    - {name: pairs, type: fm}
    - {name: linear, type: embedding, dim: 1, combine: sum}
    - {name: features, type: concat, input: [vectors, dense_input]}
    - {name: tower, type: dense, input: features, units: 64, activation: tanh}
    - {name: gate, type: dense, input: features, units: 64, activation: sigmoid}
    - {type: multiply, input: [tower, gate]}
    - {name: top, type: dense, units: 1}
    - {type: add, input: [top, pairs, linear]}
