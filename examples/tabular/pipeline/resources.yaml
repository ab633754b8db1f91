# What each component needs; docs/resources.md lists every key. TFX's own Transform, Trainer and Evaluator take more
# memory than pipefit's, and more as the data grows: `pipefit tune` sets the numbers from measured runs.

components:
  ImportExampleGen: {cpu: 1, memory: 512Mi}
  StatisticsGen: {cpu: 1, memory: 1280Mi}
  SchemaGen: {cpu: 500m, memory: 1Gi}
  ExampleValidator: {cpu: 1, memory: 1280Mi}
  Transform: {cpu: 1, memory: 3Gi}
  Trainer: {cpu: 1500m, memory: 2Gi}
  Evaluator: {cpu: 1, memory: 2Gi}
  Pusher: {cpu: 250m, memory: 512Mi}

profiles:
  gpu:
    Trainer: {gpu: 1, memory: 6Gi}
