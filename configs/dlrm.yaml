# DLRM for logs in Criteo's layout. It overrides another job:
#   worker configs/criteo.yaml configs/dlrm.yaml --set data.train=PATH
model: {preset: dlrm, embedding_dim: 16, bottom: [512, 256, 64], hidden: [512, 256]}
