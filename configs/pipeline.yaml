# A deep network for logs in Criteo's layout, with a stage for each worker of a cluster. It overrides
# another job:
#   worker configs/criteo.yaml configs/pipeline.yaml --set data.train=PATH
strategy: {mode: pipeline, pipeline_micro_batch: 8}

model: {preset: dnn, hidden: [1024, 1024, 1024, 1024, 1024, 1024, 1024]}

trainer: {batch_size: 2048}
