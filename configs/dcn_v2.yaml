# DCN-v2 for logs in Criteo's layout. It overrides another job:
#   worker configs/criteo.yaml configs/dcn_v2.yaml --set data.train=PATH
model: {preset: dcn_v2, embedding_dim: 16, cross_layers: 3, hidden: [400, 400]}
