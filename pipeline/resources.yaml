# What each component needs. The same values make the pod on Kubeflow, the limit in a local run,
# and the step's own threads and buffers. docs/resources.md lists every key.
# The memory figures hold for any amount of data, and leave 100Mi for Kubeflow's launcher.
#
#   pipefit tune   sets the numbers from measured runs
#   pipefit plan   checks them against your cluster

components:
  ImportExampleGen:
    cpu: 1
    memory: 512Mi
    gpu: 0
    tolerations: []
    node_selector: {}
  StatisticsGen:
    cpu: 1
    memory: 1280Mi
    gpu: 0
    tolerations: []
    node_selector: {}
  SchemaGen:
    cpu: 500m
    memory: 1Gi
    gpu: 0
    tolerations: []
    node_selector: {}
  ExampleValidator:
    cpu: 1
    memory: 1280Mi
    gpu: 0
    tolerations: []
    node_selector: {}
  Transform:
    cpu: 1
    memory: 1280Mi
    gpu: 0
    tolerations: []
    node_selector: {}
  Trainer:
    cpu: 1500m
    memory: 3Gi
    gpu: 0
    tolerations: []
    node_selector: {}
  Evaluator:
    cpu: 1500m
    memory: 1280Mi
    gpu: 0
    tolerations: []
    node_selector: {}
  Pusher:
    cpu: 250m
    memory: 512Mi
    gpu: 0
    tolerations: []
    node_selector: {}

# The model server's pod, for `pipefit export kserve`. It takes only the requests that fit in this memory.
serving:
  cpu: 1
  memory: 512Mi
  gpu: 0            # needs an image with onnxruntime-gpu: see docs/deploying.md
  tolerations: []
  node_selector: {}

# Laid over the entries above with --profile or PIPEFIT_PROFILE. They combine: --profile gpu,spot
profiles:
  gpu:
    Trainer:
      gpu: 1          # brings the nvidia.com/gpu toleration with it
      memory: 6Gi     # room for the CUDA libraries
      # For a GPU pool with a taint or a label of your own:
      # tolerations: [{key: dedicated, operator: Equal, value: ml, effect: NoSchedule}]
      # node_selector: {pool: gpu}

  # Lets steps use spot nodes, and retry when one is taken away. Pusher stays off them: it publishes the model.
  spot:
    ImportExampleGen: &spot
      retries: 2
      tolerations:
        - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
        - {key: kubernetes.azure.com/scalesetpriority, operator: Equal, value: spot, effect: NoSchedule}
    StatisticsGen: *spot
    SchemaGen: *spot
    ExampleValidator: *spot
    Transform: *spot
    Trainer: *spot
    Evaluator: *spot
